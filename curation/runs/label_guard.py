"""Stop a run whose labels, by its embeddings, are not people."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

import polars as pl

from curation import schema
from curation.data.label_shape import LabelShape
from curation.data.records import Origin
from curation.data.shards import Manifest
from curation.evaluation.agreement import disagreement
from curation.runs.run import ORIGINS_FILE, Run

if TYPE_CHECKING:
    from curation.cleaning.model.photos import Images

Load = Callable[[Path | None], "Images"]


def guarded(run: Run, manifest: Manifest, load: Load) -> Load:
    """`load`, which now judges the labels of what it has loaded, on whichever machine it is called."""
    if run.config.ingest.labels != "checked":
        return load
    origins = schema.read_json(run.path("ingest") / ORIGINS_FILE)["sources"]

    def load_and_judge(scratch: Path | None) -> "Images":
        images = load(scratch)
        rows = pl.DataFrame(manifest.read(["source", "key", "label"])).with_row_index("row")
        for (source,), own in rows.group_by("source", maintain_order=True):
            origin = Origin(*origins[source])
            paths = own["key"] if origin.is_tree else None
            if found := disagreement(images.embeddings, images.label, own["row"].to_numpy(), paths):
                raise LabelShape.of(source, origin, own["label"], own["key"].head(5000).to_list()).refusal(*found)
        return images

    return load_and_judge
