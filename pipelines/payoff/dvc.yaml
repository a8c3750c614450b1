# Does cleaning pay? The faces and the shared models are read from CURATION_TEST_DATA.
stages:
  gather:
    cmd: python study.py gather
    deps: [faces.py]
    outs: [outputs/faces]

  assemble:
    foreach: ${seeds}
    do:
      cmd: python study.py assemble ${item}
      deps: [faces.py, outputs/faces]
      params: [faces]
      outs: ["outputs/noisy/${item}"]

  train:
    foreach: ${arms}
    do:
      cmd: python study.py train ${key}
      deps: [study.py, ../../curation, outputs/noisy]
      params: [seeds, training, "arms.${key}"]
      outs: ["outputs/scores/${key}.json"]

  watch:
    foreach: [plain, esl]
    do:
      cmd: python study.py watch ${item}
      deps: [rules.py, ../../curation/heads, outputs/noisy]
      params: [seeds, training, watched]
      outs: ["outputs/rules-${item}.csv"]

  tabulate:
    cmd: python study.py tabulate
    deps: [study.py, outputs/scores]
    outs: [outputs/table.md]
    metrics: [outputs/payoff.json]
