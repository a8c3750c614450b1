"""Stage report: show the decisions in one HTML file."""

from curation import storage
from curation.cleaning.decide.override_file import read_lines
from curation.review.report.document import render
from curation.runs import verdicts
from curation.runs.results import Results
from curation.runs.run import Run
from curation.stages import ingest


def run(run: Run) -> None:
    manifest = ingest.manifest(run)
    lines = read_lines(run.config.merge.overrides) if run.config.merge.overrides else []
    hidden = verdicts.lines_on_the_forgotten(run, lines)
    earlier = [line.cells for line in lines if not line.is_title and line.number not in hidden]
    images = manifest if run.config.report.images and manifest.has_images else None
    storage.write_text(run.report, render(Results(run), images, earlier))
