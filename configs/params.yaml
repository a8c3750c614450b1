# Edit, then run `dvc repro`: only the stages that a change affects run again.
# docs/configuration.md in the curation repository lists every setting. Keep each section, even when empty.

sources: []  # folders or files of labelled faces

ingest: {}

teacher:
  model: null  # a name from `curation models`, a file or hf://owner/name/file. null trains one on the noisy labels

extract:
  mirror: auto  # average each image's features with its mirror image's: true, false, or where the label is in doubt

evolve:
  method: esl  # esl, esl-published, subcenter or skh

merge:
  threshold: 0.5  # two sub-centers join when they are one person with more than this probability
  purity: 0.5  # raise it for purer labels, lower it to keep more images
  overrides: overrides.csv  # your own verdicts. The file must exist, but may hold only its header
  previous: null  # `last` keeps everyone's number and name from one run to the next

report:
  images: true  # false leaves the faces out

retrain:
  loss: adaface
  backbone: auto
  steps: null  # null suits the data

evaluate:
  pairs: null  # a benchmark, such as pairs.txt or a .bin pack. null holds out some of the cleaned people
  images: null  # the folder that pairs.txt refers to
  baseline: false  # true also trains on the original labels, to show before and after

runtime:  # where the work runs; changing these reruns nothing
  store: null  # a folder or URL for shards, embeddings and checkpoints. null is outputs/store
  address: null  # a Ray cluster to join. null starts Ray on this machine when a job is large enough
