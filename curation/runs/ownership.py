"""Never replace or hide a file that we did not write. An output folder lists those that we did."""

import json
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path

from curation import schema
from curation.data.sources import real_path
from curation.data.tree import is_image
from curation.errors import CurationError
from curation.runs import records
from curation.runs.run import Run

LEDGER = ".curation.written.json"
# Release 0.1.0 kept no ledger. Beside its ingest folder, each of these files shows that it wrote those after it.
RELEASED = {
    "ingest/manifest.json": "ingest teacher extract evolve in_memory",
    "extract/manifest.json": "embeddings.parquet",
    "curation.json": "curation.json label_map.parquet events.parquet identities.parquet review.parquet summary.json "
    "report.html",
    "training.json": "training.json model.onnx checkpoint.safetensors curves.csv centers.parquet assignments.parquet "
    "events.parquet",
}


def _listing(folder: Path, names: Iterable[str]) -> set[tuple[str, str]]:
    files = (file for name in names for file in records.files_of(folder / name))
    return {(file.relative_to(folder).as_posix(), records.file_digest(file)) for file in files}


def _written(out: Path) -> set[tuple[str, str]]:
    if (out / LEDGER).exists():
        return set(map(tuple, schema.read_json(out / LEDGER)["files"]))
    shown = [names for witness, names in RELEASED.items() if (out / witness).exists()]
    return _listing(out, " ".join(shown).split() if (out / "ingest/manifest.json").exists() else [])


def note(out: Path, draft: Path, names: Collection[str]) -> None:
    """Add the draft's files before they move, so that the old and the new are ours wherever the move stops."""
    written = _written(out)
    present = _listing(out, {name.partition("/")[0] for name, _ in written})
    schema.write_json(out / LEDGER, {"files": sorted(written & present | _listing(draft, names))})


def refuse_foreign(out: Path, names: Collection[str]) -> None:
    for name, _ in sorted(_listing(out, names) - _written(out)):
        if (out / name).stat().st_size:
            raise CurationError(
                f"{out / name} would be replaced, and curation did not write it, or it has been changed since: "
                "move it away, or choose another --out."
            )


def refuse_other_than_scores(file: Path) -> None:
    """What `evaluate` wrote before may be replaced. A run's own scores, which carry a record, may not."""
    if file.exists() and file.stat().st_size:
        with suppress(ValueError, TypeError, OSError):
            names = {*json.loads(file.read_bytes())}
            if {"benchmark", schema.VERSION_KEY} <= names and records.KEY not in names:
                return
        raise CurationError(
            f"{file} would be replaced, and `curation evaluate` did not write it: choose another --out."
        )


def refuse_inputs(inputs: Iterable[str | Path | None], outputs: Collection[Path]) -> None:
    for name in inputs:
        for output in outputs:
            if name and Path(name).expanduser().resolve().is_relative_to(output.resolve()):
                raise CurationError(f"{name} is an input, and {output} would be written over it: choose another --out.")


def refuse_hiding(run: Run) -> None:
    """The output folder and the store are not read as data, so inside a source they must hold none."""
    for folder in (Path(real_path(location)) for location in (run.out, run.store) if "://" not in str(location)):
        around = [source for source in run.config.sources if Path(real_path(source)) in folder.parents]
        if around and (image := next((file for file in folder.rglob("*") if is_image(file.name)), None)):
            raise CurationError(
                f"{folder} is part of the source {around[0]}, and its images, such as {image.name}, would be left "
                "out: write the outputs and the store elsewhere."
            )
