stages:
  compare:
    foreach: ${seeds}
    do:
      desc: Score one method on each set of faces and mix of noise
      cmd: python compare.py ${key}
      deps: [compare.py, peers.py, ../../curation/cleaning, ../../curation/data/noise.py, "${data}/faces"]
      params: [data, faces, mixes, max_images, sweep, first_seed, "seeds.${key}"]
      outs: ["results/${key}.parquet"]

  present:
    desc: Write the table and draw the plot
    cmd: python present.py
    deps: [present.py, results]
    outs:
      - table.md: {cache: false}
      - sweep.png: {cache: false}
      - sweep.csv: {cache: false}
    metrics:
      - metrics.json: {cache: false}

plots:
  - sweep.csv: {template: scatter, x: noise, y: error}
