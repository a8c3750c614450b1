"""The cleaned set for other trainers: the kept images, under dense labels, with a table back to the sources."""

from collections.abc import Iterator
from pathlib import Path, PurePosixPath

import numpy as np
import pyarrow as pa

from curation import schema
from curation.commands.selection import Filters, Selection, select
from curation.data import sources
from curation.data.alignment import CROP_SIZE
from curation.data.formats import folder, parquet, recordio, webdataset
from curation.data.records import as_text
from curation.data.shards import Manifest, with_lists
from curation.errors import CurationError
from curation.progress import console, progress
from curation.runs import private
from curation.runs.run import Run
from curation.stages import ingest

IMAGE_WRITERS = {"rec": recordio.write, "folder": folder.write, "webdataset": webdataset.write}
FORMATS = (*IMAGE_WRITERS, "parquet")
KEYS_FILE, PARQUET_FILE = "keys.parquet", "faces.parquet"


def export(run: Run, format: str, out: Path, filters: Filters | None = None) -> tuple[int, int]:
    """Write the folder `out`, whole or not at all, and return the numbers of images and of labels.

    For Parquet, an `out` that ends in `.parquet` is the file itself. No name in an export comes from a label or a key.
    """
    if format not in FORMATS:
        raise CurationError(f"Unknown format {format}: choose from {', '.join(FORMATS)}.")
    out = Path(sources.real_path(out))
    is_file = format == "parquet" and out.suffix.lower() == ".parquet"
    _check_target(run, out, is_file)
    with run.whole():
        chosen = select(run, filters or Filters())
        if not chosen.manifest.has_images and format != "parquet":
            raise CurationError(
                f"The sources of {run.out} are embeddings, with no images: only parquet can be exported."
            )
        rows = _provenance(chosen)

    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        with private.scratch(out.parent) as draft:
            _write(draft, format, rows, chosen)
            if is_file:
                private.guard_file(draft / PARQUET_FILE, out, run.config.runtime.shared)
            else:
                private.restrict(draft, run.config.runtime.shared)
            (draft / PARQUET_FILE if is_file else draft).replace(out)
    except OSError as error:
        raise CurationError(f"Cannot write {out}: {error}") from error
    if format != "parquet" and (other_size := sum(count["other_size"] for count in ingest.counts(run).values())):
        console.print(
            f"{other_size:,} of the sources' crops are not {CROP_SIZE} pixels wide: the trainer must resize them."
        )
    return len(chosen.labels), len(chosen.identities)


def _write(folder: Path, format: str, rows: pa.Table, chosen: Selection) -> None:
    contents = _contents(chosen.manifest, chosen.kept)
    if format == "parquet":
        keys = as_text(pa.array(np.arange(len(rows))))
        parquet.write(folder / PARQUET_FILE, rows.add_column(0, "key", keys), contents, chosen.identities.to_pylist())
    else:
        images = (image for table in contents for image in _images(table))
        keys = IMAGE_WRITERS[format](folder, chosen.labels, images)
        schema.write_table(folder / KEYS_FILE, rows.add_column(0, "key", keys))


def _images(table: pa.Table) -> list[bytes]:
    if table["image"].null_count:
        raise CurationError("Some of the embeddings came without a readable image: only parquet can be exported.")
    return table["image"].to_pylist()


def _check_target(run: Run, out: Path, is_file: bool) -> None:
    if out.exists() and (is_file or not out.is_dir() or any(out.iterdir())):
        raise CurationError(f"{out} exists already, and an export overwrites nothing: name a new or empty folder.")
    for source in run.config.sources:
        if PurePosixPath(out).is_relative_to(sources.real_path(source)):
            raise CurationError(f"{out} lies inside the source {source}: export elsewhere.")


def _provenance(chosen: Selection) -> pa.Table:
    """For each kept image: its new label and identity, where it came from, and the source's extra columns."""
    rows = ingest.columns(chosen.manifest).filter(chosen.kept)
    rows = rows.rename_columns({"key": "source_key", "label": "original_label"})
    rows = rows.add_column(0, "label", pa.array(chosen.labels))
    return rows.add_column(1, "identity", chosen.identities.take(chosen.labels))


def _contents(manifest: Manifest, kept: np.ndarray) -> Iterator[pa.Table]:
    start = 0
    with progress("Exporting", manifest.rows) as advance:
        columns = ["embedding", "norm"] * (manifest.kind == "embeddings") + ["image"] * manifest.has_images
        for table in manifest.tables(columns):
            yield with_lists(table.filter(kept[start : start + len(table)]))
            start += len(table)
            advance(len(table))
