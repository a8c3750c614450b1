# The demo, which `make demo` runs. `curation init` starts a project of your own from configs/params.yaml.
sources: [demo/faces]
ingest:
  align: never  # the drawn faces are crops
  shard_rows: 512
teacher:  # drawn faces are easy: small images and short runs will do
  model: null
  image_size: 28
  batch_size: 128
  steps: 150
extract: {}
evolve:
  method: esl
  rounds: 4
merge:
  threshold: 0.5
  overrides: demo/overrides.csv
report: {}
retrain:
  image_size: 28
  batch_size: 128
  steps: 150
evaluate:
  pairs: null
  baseline: false
runtime:
  ray: always  # to show that Ray works; a set this small is quicker without
