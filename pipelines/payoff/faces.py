"""The study's faces: LFW and ROF under planted noise to train on, and two sets of other people to test on."""

import tarfile
from pathlib import Path

import numpy as np
import polars as pl

import curation
from curation import schema
from curation.arrays.vectors import group_sums, unit
from curation.data.noise import Noise, plant
from curation.evaluation.cleaning import label_error

TUNING_IMAGES = (2, 3)  # LFW's people with so many images are the set that settings were chosen on
TESTS = ("celeba", "lfw")


def read(archive: Path) -> pl.DataFrame:
    """`key`, `label` and `image`. People are named in lower case, which is how the two sets' names match."""
    with tarfile.open(archive) as members:
        images = {member.name: members.extractfile(member).read() for member in members if member.name.endswith(".jpg")}
    faces = pl.DataFrame({"key": list(images), "image": list(images.values())}).sort("key")
    return faces.with_columns(label=pl.col("key").str.split("/").list.get(1).str.to_lowercase())


def _looks(pool: curation.Results) -> np.ndarray:
    """A unit vector for each person, in the order of their names."""
    faces = pool.embeddings.collect()
    vectors, person = faces["embedding"].to_numpy().astype(np.float32), faces["label"].rank("dense").to_numpy() - 1
    return unit(group_sums(vectors - vectors.mean(0), person.astype(int), int(person.max()) + 1)).numpy()


def gather(data: Path, out: Path, scratch: Path) -> None:
    """Write the pool to train on with its people's looks, and the two test sets."""
    lfw, rof = (read(data / "faces" / f"{name}.tar.gz") for name in ("lfw", "rof"))
    tuning = lfw.filter(pl.len().over("label").is_in(TUNING_IMAGES))
    pool = pl.concat([lfw, rof]).join(tuning, on="label", how="anti", maintain_order="left")
    schema.write_table(out / "lfw.parquet", tuning.to_arrow())
    schema.write_table(out / "pool.parquet", pool.to_arrow())

    model, detector = data / "models" / "w600k_mbf.onnx", {"ingest.detector": str(data / "models" / "yunet.onnx")}
    known = curation.clean(out / "pool.parquet", scratch / "pool", model=model)
    np.save(out / "looks.npy", _looks(known))
    aligned = curation.clean(data / "wild" / "celeba_photos.tar.gz", scratch / "celeba", model=model, settings=detector)
    celeba = pl.DataFrame(aligned.run.manifest("ingest").read(["key", "label", "image"]))
    celeba.write_parquet(crops := scratch / "celeba.parquet")
    leaked = curation.leakage(known.run.out, crops)["benchmark_person"]  # the doubtful ones too
    schema.write_table(out / "celeba.parquet", celeba.filter(~pl.col("label").is_in(leaked.implode())).to_arrow())


def assemble(gathered: Path, out: Path, noise: Noise, max_images: int, seed: int) -> None:
    """Write train.parquet and its true label map."""
    pool = pl.read_parquet(gathered / "pool.parquet")
    rows, label, kind = plant(pool["label"].to_numpy(), noise, seed, max_images, np.load(gathered / "looks.npy"))
    person = np.unique(pool["label"].to_numpy()[rows], return_inverse=True)[1]
    train = pool[rows].with_columns(label=pl.Series(label).cast(pl.String))
    schema.write_table(out / "train.parquet", train.to_arrow())
    schema.write_table(out / "truth.parquet", train.select("key", source=pl.lit("train"), label=person).to_arrow())
    noisy = {"noisy_share": float((kind >= 0).mean()), "label_error": label_error(label, person)}
    schema.write_json(out / "faces.json", {"images": len(train), "labels": int(label.max()) + 1} | noisy)
