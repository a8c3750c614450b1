data: ../../../shared  # holds the tables below, and wild/junk.parquet
faces:  # each a table with `identity`, and a column of embeddings for each teacher. Look-alikes are chosen by another one
  celeba: {table: wild/celeba.parquet, teachers: [casia, w600k], mixes: [scrape, lookalikes, placeholders, clean]}
  fiw: {table: wild/fiw.parquet, teachers: [casia, w600k], mixes: [scrape, lookalikes, relatives, clean]}
  pins: {table: wild/pins.parquet, teachers: [casia, w600k], mixes: [scrape, mostly_wrong, video]}
  rof: {table: wild/rof.parquet, teachers: [casia, w600k], mixes: [scrape, mostly_wrong, clean]}
  lfw: {table: faces/lfw.parquet, teachers: [embedding], mixes: [light, mixed, flips, splits, heavy]}
  cfp: {table: faces/cfp.parquet, teachers: [embedding], mixes: [light, mixed, flips, splits, heavy]}
max_images: {default: 60, video: 8}  # of a person, by mix
first_seed: 700
methods:  # how many seeds each gets, and for the slow ones, which faces
  nothing: {seeds: 3}
  centroid_cut: {seeds: 3}
  dbscan_merge: {seeds: 1}
  average_linkage: {seeds: 1}
  cleanlab: {seeds: 1, faces: [pins, cfp], mixes: [scrape, mixed]}
  subcenter: {seeds: 1, faces: [pins, cfp], mixes: [scrape, mixed]}
  skh: {seeds: 1, faces: [pins, cfp], mixes: [scrape, mixed]}
  esl-published: {seeds: 1, faces: [pins, cfp], mixes: [scrape, mixed]}
  esl: {seeds: 3}
