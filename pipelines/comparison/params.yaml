data: ../../../shared  # holds faces/NAME.parquet, with the columns `identity` and `embedding`
faces: [lfw, cfp]
mixes: [light, mixed, flips, splits, heavy]
max_images: 60  # of a person
sweep:  # the plot: every share of the mix `heavy`, times each level
  faces: cfp
  levels: [0.1, 0.3, 0.6, 1.0, 1.3]
first_seed: 100
seeds:  # the methods, and how many seeds each gets: the slow ones get few
  nothing: 10
  centroid_cut: 10
  dbscan_merge: 3
  cleanlab: 2
  average_linkage: 3
  subcenter: 1
  skh: 1
  esl-published: 1
  esl: 10
