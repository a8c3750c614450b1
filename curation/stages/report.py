"""Stage report: show the decisions in one HTML file."""

from curation import storage
from curation.cleaning.decide.override_file import read_rows
from curation.review.report.document import render
from curation.runs.results import Results
from curation.runs.run import Run
from curation.stages import ingest


def run(run: Run) -> None:
    manifest, earlier = ingest.manifest(run), []
    if run.config.merge.overrides:
        earlier = [row for _, row in read_rows(run.config.merge.overrides)]
    images = manifest if run.config.report.images and manifest.kind == "images" else None
    storage.write_text(run.report, render(Results(run), images, earlier))
