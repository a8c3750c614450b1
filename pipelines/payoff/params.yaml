seeds: [0, 1, 2]  # each fixes the noise, the starting weights and the order of the images, for every arm

faces:
  noise: {flip: 0.25, outlier: 0.1, shared: 0.2, split: 0.4, junk: 0.03, alike: 0.9, uneven: true}
  max_images: 60  # of one person

# Every arm, and the teacher, gets the same network, augmentation and number of steps.
training: {backbone: small, dimension: 256, optimizer: muon, batch_size: 128, steps: 1040, augment: mild}

# `labels` is noisy, true, or the label map made with the shared model or with no model. The rest are `retrain` settings.
arms:
  true-labels: {labels: "true"}
  noisy-labels: {labels: noisy}
  shared-teacher: {labels: shared}
  evolving: {labels: noisy, head: evolving}
  own-teacher: {labels: own}

# Over `training`: long and bare enough for a plain head to learn the wrong labels by heart.
# The rules start early, while the wrong labels still stand out.
watched: {loss: arcface, augment: mirror, steps: 2300, esl: {start_share: 0.1, start_cosine: 0.3}}
