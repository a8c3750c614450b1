"""Stage report: show the decisions in one HTML file."""

import jinja2
import polars as pl

from curation import storage
from curation.report.pictures import read_images, thumbnail
from curation.results import Results
from curation.stages import ingest
from curation.stages.run import Run


def run(run: Run) -> None:
    results, label = Results(run), ["source", "original_label"]
    worst = results.identities.sort(pl.col("keep") - pl.col("images"), *label).head(20)
    shown = results.label_map.filter(pl.col("reason").ne_missing("removed")).join(worst, label, how="semi")
    faces = shown.sort("action", "key").group_by(*label, "action").head(8).sort(*label, "action", "key").collect()
    manifest = ingest.manifest(run)
    images = read_images(manifest, faces) if run.config.report.images and manifest.kind == "images" else ()
    pictures = {(source, key): thumbnail(data) for source, key, data in images}
    template = jinja2.Environment(loader=jinja2.PackageLoader("curation.report", "page"), autoescape=True)
    labels = faces.group_by(label, maintain_order=True)
    page = template.get_template("page.html").render(summary=results.summary, labels=labels, pictures=pictures)
    storage.write_text(run.report, page)
