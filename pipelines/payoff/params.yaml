seeds: [0, 1, 2]  # each fixes the noise, the starting weights and the order of the images, for every arm
run: [true-labels, noisy-labels, shared-teacher, own-teacher, partial-fc-filter, arcface, subcenter, skh,
      esl-loss, esl-loss-merge, esl-loss-merge-produce, esl]  # of the arms below; the first two are needed

faces:
  noise: {flip: 0.25, outlier: 0.1, shared: 0.2, split: 0.4, junk: 0.03}
  max_images: 60  # of one person

# Every arm, and every teacher, gets the same network and the same number of steps.
training: {backbone: small, dimension: 256, optimizer: muon, batch_size: 256, steps: 520}

# `labels` is noisy, true, or the label map made with the shared model or with no model. The rest are `retrain` settings.
arms:
  true-labels: {labels: "true"}
  noisy-labels: {labels: noisy}
  shared-teacher: {labels: shared}
  own-teacher: {labels: own}
  partial-fc-filter: {labels: noisy, noise_filter_cosine: 0.4}
  arcface: {labels: noisy, loss: arcface}
  subcenter: {labels: noisy, loss: arcface, head: subcenter}
  skh: {labels: noisy, loss: arcface, head: skh}
  esl-loss: {labels: noisy, loss: arcface, head: esl, esl: {merge: false, produce: false, drop: false}}
  esl-loss-merge: {labels: noisy, loss: arcface, head: esl, esl: {produce: false, drop: false}}
  esl-loss-merge-produce: {labels: noisy, loss: arcface, head: esl, esl: {drop: false}}
  esl: {labels: noisy, loss: arcface, head: esl}
