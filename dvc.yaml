# Settings live in params.yaml. `dvc push` sends faces: the images and embeddings in outputs/shards.
stages:
  fingerprint:
    desc: Notice changes in the raw files, the models and the installed release
    cmd: curation stage fingerprint
    always_changed: true
    outs:
      - outputs/fingerprint:
          persist: true
  ingest:
    desc: Read the sources into shards, and account for every record
    cmd: curation stage ingest
    deps:
      - outputs/fingerprint/ingest.json
    params:
      - sources
      - ingest
    outs:
      - outputs/ingest:
          persist: true
  teacher:
    desc: Take the given face model, or train one on the noisy labels
    cmd: curation stage teacher
    deps:
      - outputs/fingerprint/teacher.json
      - outputs/ingest
    params:
      - teacher
      - evolve.method
    outs:
      - outputs/teacher
  extract:
    desc: Embed every image
    cmd: curation stage extract
    deps:
      - outputs/fingerprint/extract.json
      - outputs/ingest
      - outputs/teacher
    params:
      - extract
    outs:
      - outputs/extract:
          persist: true
  evolve:
    desc: Fit sub-centers and search for candidates
    cmd: curation stage evolve
    deps:
      - outputs/fingerprint/evolve.json
      - outputs/ingest
      - outputs/extract
      - outputs/teacher
    params:
      - evolve
    outs:
      - outputs/evolve
  merge:
    desc: Decide who is who, and write the label map
    cmd: curation stage merge
    deps:
      - outputs/fingerprint/merge.json
      - outputs/ingest
      - outputs/extract
      - outputs/evolve
      - outputs/shards
      - ${merge.overrides}
    params:
      - merge
    outs:
      - outputs/label_map.parquet
      - outputs/events.parquet
      - outputs/identities.parquet
      - outputs/review.parquet
      - outputs/summary.json
    metrics:
      - outputs/cleaning.json
  report:
    desc: Show the decisions in pictures
    cmd: curation stage report
    deps:
      - outputs/fingerprint/report.json
      - outputs/ingest
      - outputs/evolve
      - outputs/label_map.parquet
      - outputs/events.parquet
      - outputs/identities.parquet
      - outputs/review.parquet
      - outputs/summary.json
    params:
      - report
    outs:
      - outputs/report.html
  retrain:
    desc: Train a model on the label map
    cmd: curation stage retrain
    deps:
      - outputs/fingerprint/retrain.json
      - outputs/ingest
      - outputs/label_map.parquet
    params:
      - retrain
      - evaluate.pairs
      - evaluate.baseline
    outs:
      - outputs/retrain
  evaluate:
    desc: Score it on people that it was not trained on
    cmd: curation stage evaluate
    deps:
      - outputs/fingerprint/evaluate.json
      - outputs/ingest
      - outputs/retrain
    params:
      - evaluate
      - extract
    outs:
      - outputs/roc.csv
      - outputs/metrics.json
    metrics:
      - outputs/scores.json
  shards:
    desc: Give DVC the images and embeddings, so that a push sends them
    cmd: curation stage shards
    deps:
      - outputs/fingerprint/shards.json
      - outputs/ingest
      - outputs/extract
    outs:
      - outputs/shards
plots:
  - outputs/retrain/curves.csv:
      title: Retraining loss
      x: step
      y: loss
  - outputs/roc.csv:
      title: Verification
      x: far
      y: tar
