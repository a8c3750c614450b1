"""The label map that `merge.previous` names, which may be the very one that the run is about to replace."""

import shutil
from pathlib import Path

import numpy as np
import polars as pl

from curation import schema, storage
from curation.cleaning.tables.numbering import Earlier
from curation.config import LAST_RUN, absolute
from curation.errors import CurationError
from curation.runs import private, records, repository
from curation.runs.names import NEW_NAME
from curation.runs.run import LABEL_MAP, PROJECT_OUTPUTS, Run

COPY = f"{private.OWN}previous.parquet"  # of the run's own label map, for when DVC or `forget` has deleted that
COLUMNS = ["source", "key", "original_label", "label", "identity"]


def _named(run: Run) -> Path | None:
    """The setting is `last`, or names the file, an output folder or a DVC project."""
    if not run.config.merge.previous:
        return None
    path = absolute(run.out if run.config.merge.previous == LAST_RUN else run.config.merge.previous)
    if not path.is_dir() and path != absolute(run.out):
        return path
    is_project = (path / "dvc.yaml").is_file() and not (path / LABEL_MAP).exists()
    return path / PROJECT_OUTPUTS / LABEL_MAP if is_project else path / LABEL_MAP


def _is_own(run: Run) -> bool:
    return (path := _named(run)) is not None and path.parent.resolve() / path.name == run.out.resolve() / LABEL_MAP


def file(run: Run) -> Path | None:
    """None without the setting, and for a run that follows itself and is the first."""
    if _is_own(run):
        return next((path for path in (run.out / LABEL_MAP, run.out / COPY) if path.exists()), None)
    if (path := _named(run)) and not path.is_file():
        raise CurationError(f"There is no label map at {path}, which merge.previous names.")
    return path


def digest(run: Run) -> str | None:
    """A run's own label map never makes it stale: numbered after itself, it comes out the same."""
    if _is_own(run):
        return LAST_RUN
    return records.digest(path) if (path := file(run)) else None


def set_aside(run: Run, without: pl.DataFrame | None = None) -> None:
    """Before the label map is deleted. `without` has the `source` and `key` of images to leave no trace of."""
    if not _is_own(run):
        (run.out / COPY).unlink(missing_ok=True)
    elif (own := run.out / LABEL_MAP).exists():
        with storage.atomic_write(run.out / COPY) as copy, own.open("rb") as original:
            if without is None:
                shutil.copyfileobj(original, copy)
            else:
                pl.read_parquet(original, columns=COLUMNS).join(without, ["source", "key"], "anti").write_parquet(copy)
        private.restrict(run.out / COPY, run.config.runtime.shared)
    elif (
        run.project and not file(run) and (lock := run.project / "dvc.lock").exists() and LABEL_MAP in lock.read_text()
    ):
        raise CurationError(
            f"merge.previous follows {own}, which is missing, so everyone would get a new number: run `dvc pull` or "
            "`dvc checkout` first, or set merge.previous to null for one run."
        )


def refuse_behind(run: Run) -> None:
    """After `git pull` alone, the label map at hand lacks the numbers that a teammate has given out since."""
    if not (run.project and _is_own(run) and (own := file(run))):
        return
    wanted = repository.locked(run.project, "merge", f"{PROJECT_OUTPUTS}/{LABEL_MAP}")
    if wanted and wanted != repository.md5(own) and not repository.is_cached(run.project, wanted):
        raise CurationError(
            "merge.previous would follow an older label map than this commit's, so people could get other numbers: "
            f"run `dvc pull` first. If it was never pushed, set merge.previous to a copy of {own} for one run."
        )


def load(run: Run, images: pl.DataFrame) -> Earlier | None:
    """`images` has the `source`, `key` and `label` of the run's."""
    if (path := file(run)) is None:
        return None
    rows = pl.DataFrame(schema.read_table(path, COLUMNS)).cast(dict.fromkeys({*COLUMNS} - {"label"}, pl.String))
    people = rows.drop_nulls("label").group_by("label", "identity").len().sort("label")
    if not rows["label"].dtype.is_integer() or (people["label"] < 0).any() or people["identity"].has_nulls():
        raise CurationError(f"{path}: each person needs a `label`, which is a whole number from 0, and an `identity`.")
    if people["label"].is_duplicated().any() or people["identity"].is_duplicated().any():
        raise CurationError(
            f"{path}: its `label` and `identity` do not go one to one, so merge.previous cannot use it."
        )

    stem = pl.col("identity").str.replace(NEW_NAME.pattern, "")
    named = (pl.col("original_label") == stem) | (pl.col("original_label") == pl.col("identity"))
    person = pl.col("label").rank("dense").cast(pl.Int64).sub(1).fill_null(-1)
    rows = rows.select("source", "key", label="original_label", person=person, named=named.fill_null(False))
    found = _same_images(images, rows)
    if found["person"].null_count() == len(found) and len(rows):
        raise CurationError(f"{path}, which merge.previous names, has no image or label of these sources.")
    person_of, is_named = found["person"].fill_null(-1).to_numpy(), found["named"].fill_null(False).to_numpy()
    return Earlier(
        people["label"].to_numpy().astype(np.int64), people["identity"], people["len"].to_numpy(), person_of, is_named
    )


def _same_images(images: pl.DataFrame, rows: pl.DataFrame) -> pl.DataFrame:
    """The `person` and `named` that `rows` has for each image.

    A source that only one side has may have been renamed. Where no key of a label is left, as when row numbers have
    shifted, the label's images stand for the person whom most of its earlier ones showed.
    """
    both = set(images["source"].unique()) & set(rows["source"].unique())
    source = pl.when(pl.col("source").is_in(both)).then("source").otherwise(pl.lit(""))
    hashes = {"image": pl.struct(source, "key", "label").hash(), "given": pl.struct(source, "label").hash()}
    now, then = images.select(**hashes), rows.select("person", "named", **hashes)
    now = now.join(then.drop("given").unique("image", keep="first"), "image", "left", maintain_order="left")
    usual = then.filter(pl.col("person") >= 0).group_by("given", "person", "named").len()
    usual = usual.sort("len", "person").unique("given", keep="last").join(now.drop_nulls("person"), "given", "anti")
    now = now.join(usual, "given", "left", maintain_order="left")
    return now.select(pl.coalesce(name, f"{name}_right") for name in ("person", "named"))
