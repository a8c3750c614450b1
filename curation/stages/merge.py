"""Stage merge: join sub-centers under thresholds and overrides, and write the label map and its companions."""

import polars as pl

from curation import schema
from curation.cleaning import evidence_file
from curation.cleaning.decide.decisions import decide
from curation.cleaning.decide.override_file import read_overrides
from curation.cleaning.tables.outcome import Outcome
from curation.cleaning.tables.questions import review
from curation.cleaning.tables.summary import summarise
from curation.runs.run import Run
from curation.stages import evolve, ingest

PIECE_ROWS = 1 << 19


def run(run: Run) -> None:
    settings, folder = run.config.merge, run.folder("evolve")
    evidence = evidence_file.load(folder)
    images, rejects = pl.DataFrame(schema.read_table(folder / evolve.IMAGES)), pl.DataFrame(ingest.rejects(run))
    overrides = read_overrides(settings.overrides, images, evidence.given, rejects) if settings.overrides else []
    outcome = Outcome(images, rejects, evidence, decide(evidence, settings, overrides))

    label_map, questions = outcome.label_map(), review(outcome, overrides)
    for path, table, columns in (
        (run.events, outcome.events(), schema.EVENTS),
        (run.identities, outcome.identities(label_map), schema.IDENTITIES),
        (run.review, questions, schema.REVIEW),
        (run.label_map, label_map, schema.LABEL_MAP),
    ):
        starts = range(0, max(1, len(table)), PIECE_ROWS)
        schema.write_pieces(path, (table.slice(start, PIECE_ROWS).to_arrow().cast(columns) for start in starts))
    summary = summarise(outcome, label_map, settings, questions=len(questions), overrides=len(overrides))
    schema.write_json(run.summary, summary)
