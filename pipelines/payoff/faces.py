"""The study's faces: LFW and ROF under planted noise to train on, and other people of LFW to test on."""

import tarfile
from pathlib import Path

import numpy as np
import polars as pl

from curation import schema
from curation.data.noise import Noise, plant
from curation.evaluation.cleaning import label_error

TEST_IMAGES = (2, 3)  # LFW people with so many images are the test set


def read(archive: Path) -> pl.DataFrame:
    """`key`, `person` and `image`. People are named in lower case, which is how the two sets' names match."""
    with tarfile.open(archive) as members:
        images = {member.name: members.extractfile(member).read() for member in members if member.name.endswith(".jpg")}
    faces = pl.DataFrame({"key": list(images), "image": list(images.values())}).sort("key")
    return faces.with_columns(person=pl.col("key").str.split("/").list.get(1).str.to_lowercase())


def assemble(data: Path, out: Path, noise: Noise, max_images: int, seed: int) -> None:
    """Write train.parquet, its true label map, and test.parquet."""
    lfw, rof = (read(data / "faces" / f"{name}.tar.gz") for name in ("lfw", "rof"))
    test = lfw.filter(pl.len().over("person").is_in(TEST_IMAGES))
    pool = pl.concat([lfw, rof]).join(test, on="person", how="anti", maintain_order="left")
    rows, label, kind = plant(pool["person"].to_numpy(), noise, seed, max_images)
    train = pool[rows].with_columns(label=pl.Series(label).cast(pl.String))
    person = np.unique(train["person"].to_numpy(), return_inverse=True)[1]
    schema.write_table(out / "train.parquet", train.select("key", "label", "image").to_arrow())
    schema.write_table(out / "truth.parquet", train.select("key", source=pl.lit("train"), label=person).to_arrow())
    schema.write_table(out / "test.parquet", test.to_arrow())
    counts = {"images": len(train), "labels": int(label.max()) + 1, "test_images": len(test)}
    noisy = {"noisy_share": float((kind >= 0).mean()), "label_error": label_error(label, person)}
    schema.write_json(out / "faces.json", counts | noisy)
