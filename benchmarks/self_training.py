"""Cleaning with a teacher that is trained on the noisy labels.

    python benchmarks/self_training.py time FOLDER OUT                 # `curation clean` beside `curation train`
    python benchmarks/self_training.py masks ROF_CROPS ROF.parquet MODEL    # a model as it is, and adapted

`time` leaves OUT/clean/label_map.parquet, to be scored. ROF.parquet has the `verdict` on each published label.
"""

import tempfile
from pathlib import Path

import polars as pl
import timing
import typer

import curation
from curation.data.noise import MIXES, plant
from curation.evaluation.cleaning import label_error

BARE_PHOTOS = 30  # of a person, besides the masked ones

app = typer.Typer(add_completion=False)


@app.command()
def time(folder: Path, out: Path) -> None:
    train, clean = (timing.run(timing.CURATION, name, folder, "--out", out / name) for name in ("train", "clean"))
    timing.show(train=train, clean=clean, ratio=round(clean["seconds"] / train["seconds"], 2))


@app.command()
def masks(crops: Path, verdicts: Path, model: Path, epochs: int = 4, seed: int = 0) -> None:
    """On the confirmed photos of the people who have masked ones, under the noise `mixed`."""
    masked = pl.col("key").str.contains("mask")
    faces = pl.read_parquet(verdicts).filter(verdict="confirmed").filter(masked.any().over("identity"))
    faces = faces.filter(masked | (pl.int_range(pl.len()).shuffle(seed).over("identity") < BARE_PHOTOS))
    rows, label, _ = plant(faces["identity"].to_numpy(), MIXES["mixed"], seed)
    faces = faces[rows].select("key", "identity", masked=masked, label=pl.Series(label).cast(pl.String))
    noisy = faces.select("key", "label", image=pl.Series([(crops / key).read_bytes() for key in faces["key"]]))
    teachers = {
        "as it is": {"teacher.model": model},
        "adapted": {"teacher.start_from": model, "teacher.epochs": epochs, "teacher.seed": seed},
    }
    for name, settings in teachers.items():
        with tempfile.TemporaryDirectory() as out:
            found = curation.clean(noisy, out, settings=settings).label_map.select("key", new="label").collect()
        both = faces.join(found, "key")
        new, person, is_masked = (
            column.to_numpy() for column in both.select(pl.col("new").fill_null(-1), "identity", "masked")
        )
        errors = {"error": label_error(new, person), "masked_error": label_error(new, person, is_masked)}
        timing.show(teacher=name, images=len(both), masked=int(is_masked.sum()), **errors)


if __name__ == "__main__":
    app()
