"""Stage report: show the decisions in one HTML file."""

from curation import storage
from curation.review.catalog import Catalog
from curation.review.report import render
from curation.runs.run import Run
from curation.stages import ingest


def run(run: Run) -> None:
    manifest = ingest.manifest(run)
    images = manifest if run.config.report.images and manifest.has_images else None
    storage.write_text(run.report, render(Catalog(run), images))
