"""The demo's input, and its score against the truth."""

import io
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa
from PIL import Image

from curation import schema, storage
from curation.cleaning.decide import override_file
from curation.data import demo_faces, noise
from curation.errors import CurationError
from curation.progress import progress
from curation.runs.results import Results

IMAGES_PER_PERSON = (12, 28)
STRANGERS_PER_PERSON = 3
NOISE = replace(noise.MIXES["mixed"], placeholder=0.02, failed_crop=0.01, filmed=0.003, alike=0.7)
REPOSTED_SHARE = 0.01
TRUTH = "truth.parquet"


def _draw(
    planted: noise.Planted, cast: list[demo_faces.Person], person: np.ndarray, rng: np.random.Generator
) -> Iterator[Image.Image]:
    before, photo = -1, demo_faces.placeholder()
    for row, kind in zip(planted.rows, planted.kind, strict=True):
        if row < 0:
            yield demo_faces.placeholder() if noise.KINDS[kind] == "placeholder" else demo_faces.failed_crop(rng)
        elif row == before:
            yield demo_faces.next_frame(photo, rng)
        else:
            before, photo = row, demo_faces.photograph(cast[person[row]], rng)
            yield photo


def make(folder: Path, people: int, seed: int) -> int:
    """Write `faces/LABEL/N.jpg` with noise of every kind, reposts and a broken file. Returns the number of files."""
    if (folder / TRUTH).exists() or (folder / "faces").exists() or people < 5:
        raise CurationError(f"The demo takes 5 people or more, and a folder that holds no faces yet, unlike {folder}.")
    rng = np.random.default_rng(seed)
    sizes = np.r_[rng.integers(*IMAGES_PER_PERSON, people), np.ones(STRANGERS_PER_PERSON * people, int)]
    cast = [demo_faces.invent(rng) for _ in sizes]
    person = np.repeat(np.arange(len(sizes)), sizes)
    planted = noise.plant(person, NOISE, seed, looks=demo_faces.looks(cast))
    files = []
    with progress("Drawing faces", len(planted.rows)) as advance:
        for name, who, picture in zip(
            planted.label, planted.truth(person), _draw(planted, cast, person, rng), strict=True
        ):
            picture.save(jpeg := io.BytesIO(), "JPEG", quality=90)
            files += [(name, who, jpeg.getvalue())] * (2 if rng.random() < REPOSTED_SHARE else 1)
            advance(1)
    files.append((0, -1, b"a download that failed"))
    truth = []
    for number, (name, who, content) in zip(rng.permutation(len(files)), files, strict=True):
        truth.append({"key": (key := f"name{name:03d}/{number:05d}.jpg"), "person": int(who)})
        with storage.atomic_write(folder / "faces" / key) as file:
            file.write(content)
    if not (folder / "overrides.csv").exists():
        storage.write_text(folder / "overrides.csv", override_file.HEADER)
    schema.write_table(folder / TRUTH, pa.Table.from_pylist(truth))
    return len(files)


def score(folder: Path, run: Path) -> tuple[float, float]:
    """Label error before and after cleaning."""
    from curation.evaluation.cleaning import label_error

    label_map = Results(run).label_map.collect()
    rows = pl.DataFrame(schema.read_table(folder / TRUTH)).join(label_map, on="key")
    if not len(rows) or len(rows) != len(label_map):
        raise CurationError(f"{run} was not made from the demo in {folder}.")
    before = rows["original_label"].rank("dense").cast(pl.Int64)
    return (
        label_error(before.to_numpy(), rows["person"].to_numpy()),
        label_error(rows["label"].fill_null(-1).to_numpy(), rows["person"].to_numpy()),
    )
