"""Stage merge: join sub-centers under thresholds and overrides, and write the label map and its companions."""

from curation import schema
from curation.cleaning.tables.questions import review
from curation.cleaning.tables.summary import summarise
from curation.runs.deciding import Case
from curation.runs.run import Run
from curation.stages import extract

PIECE_ROWS = 1 << 19


def run(run: Run) -> None:
    case = Case.of(run)
    overrides = case.overrides(lambda: extract.embeddings(run))
    outcome = case.outcome(overrides)
    label_map, questions = outcome.label_map(), review(outcome)
    for path, table, columns in (
        (run.events, outcome.events(), schema.EVENTS),
        (run.identities, outcome.identities(label_map), schema.IDENTITIES),
        (run.review, questions, schema.REVIEW),
        (run.label_map, label_map, schema.LABEL_MAP),
    ):
        starts = range(0, max(1, len(table)), PIECE_ROWS)
        schema.write_pieces(path, (table.slice(start, PIECE_ROWS).to_arrow().cast(columns) for start in starts))
    counts = {"questions": len(questions), "overrides": len(overrides)}
    summary = summarise(outcome, label_map, run.config.merge, labelled=run.config.ingest.labels != "none", **counts)
    schema.write_json(run.summary, summary)
