# The demo, which `make demo` runs. `curation init` starts a project of your own from configs/params.yaml.
sources: [demo/faces]
ingest:
  shard_rows: 512
teacher:
  model: null
extract: {}
evolve: {}
merge:
  threshold: 0.5
  overrides: demo/overrides.csv
report: {}
retrain: {}
evaluate:
  pairs: null
  baseline: false
runtime:
  ray: auto
