stages:
  compare:
    foreach: ${methods}
    do:
      desc: Score one method on each set of faces, teacher and mix of noise
      cmd: python compare.py ${key}
      deps:
        - compare.py
        - cases.py
        - peers.py
        - ../../curation/cleaning
        - ../../curation/data/noise.py
        - ../../curation/data/noisy_embeddings.py
        - ${data}/faces
        - ${data}/wild
      params: [data, faces, max_images, first_seed, "methods.${key}"]
      outs: ["results/${key}.parquet"]

  present:
    desc: Write the table, and draw how well the confidence holds
    cmd: python present.py
    deps: [present.py, results]
    outs:
      - table.md: {cache: false}
      - calibration.png: {cache: false}
      - calibration.csv: {cache: false}
    metrics:
      - metrics.json: {cache: false}

plots:
  - calibration.csv: {template: scatter, x: confidence, y: right}
