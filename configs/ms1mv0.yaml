# The papers' recipes for MS1MV0 (about 10M images, 100k labels), over params.yaml. They need GPUs.
# docs/training.md lists what the papers leave open.

teacher:  # ESL (Ma et al. 2022)
  head: esl
  loss: arcface
  backbone: ir50
  scale: 64
  batch_size: 512
  steps: 240000
  learning_rate: 0.1
  warmup_share: 0
  margin_warmup_share: 0
  decay_shares: [0.416666667, 0.666666667, 0.916666667]  # steps 100k, 160k and 220k
  augment: mirror
  esl:
    max_merge_cosine: null
    start_cosine: -1

retrain:  # AdaFace (Kim, Jain, Liu 2022)
  head: plain
  loss: adaface
  backbone: ir50
  scale: 64
  batch_size: 512
  epochs: 26
  learning_rate: 0.1
  warmup_share: 0
  margin_warmup_share: 0
  decay_shares: [0.461538462, 0.769230769, 0.923076923]  # epochs 12, 20 and 24
  augment: adaface
