"""What trainers are given: exports under filters, and the same images as a Dataset."""

import io
import pickle

import numpy as np
import polars as pl
import pytest
import torch
from PIL import Image

import curation
from curation import CurationError


def test_a_dataset_gives_its_workers_what_an_export_holds(site):
    site.clean(overrides=site.say("drop,Di/Di0.jpg", "remove,Gus"), settings={"ingest.shard_rows": 16})
    rows, data = site.export(), pickle.loads(pickle.dumps(curation.Dataset(site.out)))  # as a spawned worker gets it
    batches = list(torch.utils.data.DataLoader(data, 10, num_workers=1))
    images, labels = map(torch.cat, zip(*batches, strict=True))
    pixels = np.stack([Image.open(io.BytesIO(image["bytes"])) for image in rows["image"]])
    np.testing.assert_allclose(images.permute(0, 2, 3, 1), pixels / 127.5 - 1, atol=1e-6)
    assert len(data) == 89 and labels.tolist() == data.targets.tolist() == rows["label"].to_list()
    assert [data.classes[label] for label in labels] == rows["identity"].to_list()
    assert curation.Dataset(site.out, lambda image: image.size)[-1] == ((112, 112), rows["label"][-1])


def test_a_run_on_embeddings_is_no_dataset(planted_run):
    with pytest.raises(CurationError, match="from embeddings"):
        curation.Dataset(planted_run)


def test_filters_leave_out_copies_and_small_people(site):
    for copy in ("Di/copy.jpg", "Ed/copy.jpg", "Ed/copy2.jpg"):
        (site.faces / copy).write_bytes((site.faces / copy[:2] / f"{copy[:2]}1.jpg").read_bytes())
    site.clean(overrides=site.say("drop,Ed/Ed1.jpg", "drop,Jo/Jo0.jpg"))
    everything = set(site.export()["source_key"])

    def left_out(**filters):
        rows = site.export(**filters)
        assert sorted(set(rows["label"])) == list(range(rows["identity"].n_unique()))
        assert curation.Dataset(site.out, **filters).targets.tolist() == rows["label"].to_list()
        return everything - set(rows["source_key"])

    assert left_out(copies=False) == {"Di/copy.jpg", "Ed/copy2.jpg"}  # one stands in for the dropped original
    assert left_out(min_images=8) == {f"Jo/Jo{shot}.jpg" for shot in range(1, 8)}
    assert set(site.export(min_images=9, copies=False)["identity"]) == {"Ada"}
    for filters, message in (({"min_images": 99}, "passes the filters"), ({"min_confidence": 95}, "from 0 to 1")):
        with pytest.raises(CurationError, match=message):
            site.export(**filters)


def test_an_export_can_leave_out_the_doubted(planted_run, tmp_path):
    kept = planted_run.label_map.drop_nulls("label").collect()
    least = kept.filter(pl.col("confidence") > kept["confidence"].min())["confidence"].min()
    curation.export(planted_run.run.out, "parquet", file := tmp_path / "sure.parquet", min_confidence=least)
    sure = set(pl.read_parquet(file)["source_key"])
    assert sure == set(kept.filter(pl.col("confidence") >= least)["key"]) and len(sure) < len(kept)


def test_folders_sort_in_the_order_of_their_labels(site):
    site.clean()
    curation.export(site.out, "folder", out := site.root / "clean")
    folders = sorted(folder.name for folder in out.iterdir() if folder.is_dir())
    keys = pl.read_parquet(out / "keys.parquet")
    assert [folders.index(key.split("/")[0]) for key in keys["key"]] == keys["label"].to_list()
    assert len(folders) == 12


def test_hugging_face_datasets_finds_images_and_names(site, monkeypatch):
    for name in ("HF_HUB_OFFLINE", "HF_DATASETS_OFFLINE", "HF_HUB_DISABLE_TELEMETRY"):
        monkeypatch.setenv(name, "1")
    datasets = pytest.importorskip("datasets")
    site.clean(settings={"ingest.shard_rows": 16})
    curation.export(site.out, "parquet", file := site.root / "clean.parquet")
    faces = datasets.Dataset.from_parquet(str(file), cache_dir=str(site.root / "cache"))
    assert len(faces) == 98
    for row in faces:
        assert faces.features["label"].int2str(row["label"]) == row["identity"]
        assert np.array_equal(row["image"], Image.open(site.faces / row["source_key"]))
