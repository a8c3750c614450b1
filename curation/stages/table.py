"""Every stage, declared once. Their order, dvc.yaml, what makes each stale and what it records all follow from this."""

from dataclasses import dataclass

from curation.runs.revisions import DECIDING, EMBEDDING, READING, REPORTING, SCORING, SEARCHING, TRAINING
from curation.runs.run import EVENTS, IDENTITIES, LABEL_MAP, REPORT, REVIEW, SUMMARY


@dataclass(frozen=True)
class Stage:
    name: str  # of its module in this package, which has `run(run)`
    description: str
    inputs: tuple[str, ...]  # outputs of earlier stages
    settings: tuple[str, ...]  # sections, or single settings. The files that they name are inputs too
    outputs: tuple[str, ...]  # in the output folder. The last carries the record
    revisions: tuple[int, ...]
    fills_store: bool = False  # so it is never skipped: it skips each shard that the store has


TABLES = (LABEL_MAP, EVENTS, IDENTITIES, REVIEW, SUMMARY)
STAGES = {
    stage.name: stage
    for stage in (
        Stage(
            "ingest",
            "Read the sources into shards, and account for every record",
            inputs=(),
            settings=("sources", "ingest"),
            outputs=("ingest",),
            revisions=(READING,),
            fills_store=True,
        ),
        Stage(
            "teacher",
            "Take the given face model, or train one on the noisy labels",
            inputs=("ingest",),
            settings=("teacher", "evolve.method"),
            outputs=("teacher",),
            revisions=(TRAINING, SEARCHING, DECIDING),
        ),
        Stage(
            "extract",
            "Embed every image",
            inputs=("ingest", "teacher"),
            settings=("extract",),
            outputs=("extract",),
            revisions=(EMBEDDING,),
            fills_store=True,
        ),
        Stage(
            "evolve",
            "Fit sub-centers and search for candidates",
            inputs=("ingest", "extract", "teacher"),
            settings=("evolve",),
            outputs=("evolve",),
            revisions=(SEARCHING, TRAINING),
        ),
        Stage(
            "merge",
            "Decide who is who, and write the label map",
            inputs=("ingest", "extract", "evolve"),
            settings=("merge",),
            outputs=TABLES,
            revisions=(DECIDING,),
        ),
        Stage(
            "report",
            "Show the decisions in pictures",
            inputs=("ingest", "evolve", *TABLES),
            settings=("report",),
            outputs=(REPORT,),
            revisions=(REPORTING,),
        ),
        Stage(
            "retrain",
            "Train a model on the label map",
            inputs=("ingest", LABEL_MAP),
            settings=("retrain", "evaluate.pairs", "evaluate.baseline"),
            outputs=("retrain",),
            revisions=(TRAINING,),
        ),
        Stage(
            "evaluate",
            "Score it on people that it was not trained on",
            inputs=("ingest", "retrain"),
            settings=("evaluate", "extract"),
            outputs=("roc.csv", "metrics.json"),
            revisions=(SCORING, EMBEDDING),
        ),
    )
}


def through(last: str) -> list[str]:
    """The names of the stages up to and including one."""
    return (names := list(STAGES))[: names.index(last) + 1]


def outputs(names: list[str]) -> list[str]:
    return [output for name in names for output in STAGES[name].outputs]


def carrier(output: str) -> str:
    """The output that has the record of this one."""
    return next(stage.outputs[-1] for stage in STAGES.values() if output in stage.outputs)
