# Does cleaning pay? The faces and the shared model are read from CURATION_TEST_DATA.
stages:
  assemble:
    foreach: ${seeds}
    do:
      cmd: python study.py assemble ${item}
      deps: [faces.py]
      params: [faces]
      outs: ["outputs/${item}/faces"]

  train:
    matrix:
      seed: ${seeds}
      arm: ${run}
    cmd: python study.py train ${item.seed} ${item.arm}
    deps: [study.py, ../../curation, "outputs/${item.seed}/faces"]
    params: [training, "arms.${item.arm}"]
    outs: ["outputs/scores/${item.arm}.${item.seed}.json"]

  tabulate:
    cmd: python study.py tabulate
    deps: [study.py, outputs/scores]
    params: [seeds, run]
    outs: [outputs/table.md]
    metrics: [outputs/payoff.json]
