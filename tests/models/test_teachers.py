"""Teachers in whole runs: by name, as modules, fed wrongly, and with the mirror on doubtful images alone."""

import io
import shutil

import numpy as np
import polars as pl
import pytest
import torch
from PIL import Image
from typer.testing import CliRunner

import curation
from curation import cli, config
from curation.cleaning import doubt
from curation.data.shards import embedding_matrix
from curation.models import backbones, catalogue, int8, loading, trial
from curation.models.backends import openvino, openvino_graphs
from curation.models.embedder import Embedder
from curation.models.settings import ExtractSettings
from curation.runs.run import Run
from curation.runtime import embedding

QUICK = {"report.images": False, "runtime.ray": "never"}


def test_a_name_is_listed_and_is_kept_as_it_is_in_a_project(demo_faces, tmp_path, monkeypatch):
    listing = CliRunner().invoke(cli.app, ["models"]).output
    assert all(name in listing and each.licence in listing for name, each in catalogue.TEACHERS.items())
    monkeypatch.chdir(tmp_path)
    settings = config.validate({"teacher": {"model": "SFace"}})
    assert config.relocated(settings, lambda name: f"moved/{name}").teacher.model == "SFace"
    (tmp_path / "SFace").mkdir()
    assert config.relocated(settings, lambda name: f"moved/{name}").teacher.model == "moved/SFace"
    with pytest.raises(curation.CurationError, match=r"sfac does not exist.* one of sface, auraface"):
        curation.clean(demo_faces / "faces", "run", model="sfac")


@pytest.mark.filterwarnings("ignore")
def test_a_transformer_gives_the_same_label_map_as_onnx_and_as_a_module(transformer, demo_faces, tmp_path):
    torch.onnx.export(transformer, (torch.zeros(1, 3, 112, 112),), path := tmp_path / "vit.onnx", dynamo=False)
    settings = QUICK | {"extract.precision": "float32"}
    runs = [
        curation.clean(demo_faces / "faces", tmp_path / name, model=model, settings=settings).run
        for name, model in (("file", path), ("module", transformer))
    ]
    first, second = (pl.read_parquet(run.label_map).select("key", "label", "action") for run in runs)
    assert first.equals(second)
    np.testing.assert_allclose(*map(embeddings, runs), atol=1e-3)
    assert loading.load(Run.open(tmp_path / "module").config.teacher.model).dimension == 64


def embeddings(run):
    """In the order of their keys."""
    table = run.manifest("extract").read(["key", "embedding"])
    return embedding_matrix(table)[np.argsort(table["key"].to_pylist())]


@pytest.fixture(scope="module")
def people(lfw):
    """Two photos of each of 128 people."""
    folders = [sorted(folder.iterdir()) for folder in sorted(lfw.iterdir())[:600]]
    return [files[:2] for files in folders if len(files) > 1][:128]


@pytest.mark.parametrize("stated", ["colour: BGR", "mean: 0\nscale: 1"])
def test_a_teacher_that_is_fed_wrongly_stops_the_run(stated, people, shared, tmp_path):
    for file in (file for files in people for file in files):
        (folder := tmp_path / "faces" / file.parent.name).mkdir(parents=True, exist_ok=True)
        shutil.copy(file, folder)
    model = shutil.copy(shared / "models" / "mobilefacenet.onnx", tmp_path / "face.onnx")
    (tmp_path / "face.yml").write_text(stated)
    with pytest.raises(curation.CurationError, match=r"clearly better.*face\.yml") as stop:
        curation.clean(tmp_path / "faces", tmp_path / "run", model=model, settings=QUICK)
    assert not (tmp_path / "run" / "label_map.parquet").exists()
    settings = QUICK | {"extract.mirror": False}
    if "BGR" in stated:
        settings["extract.check_preprocessing"] = False
    else:
        (tmp_path / "face.yml").write_text(line := str(stop.value).splitlines()[2])
        assert line.strip() == "{colour: RGB, mean: 127.5, scale: 127.5}"
    assert curation.embed(tmp_path / "faces", model, tmp_path / "run", settings=settings).exists()


def test_a_teacher_that_is_fed_rightly_is_never_stopped(people, shared):
    embed = Embedder(loading.load(shared / "models" / "mobilefacenet.onnx"), ExtractSettings(), "cpu")
    crops, known = [file.read_bytes() for files in people for file in files], {}
    for seed, wrong in enumerate([0, 0.5, 0.9] * 10):
        random = np.random.default_rng(seed)
        rows = random.permutation(np.arange(len(crops)).reshape(-1, 2))
        moved = random.random(rows.shape) < wrong
        rows[moved] = random.permutation(rows[moved])

        def features(preprocessing, pairs, rows=rows):
            variant = known.setdefault(preprocessing, embed.without_mirror(preprocessing))
            return variant([crops[row] for row in rows[pairs].ravel()]).reshape(-1, 2, embed.dimension)

        assert trial.better(features, embed.preprocessing, np.arange(len(rows))) is None
    assert len(known) == 4


@pytest.mark.parametrize(("noise", "strangers", "share"), [(0.7, 0, (0, 0.02)), (1.8, 1, (0.1, 0.7)), (5, 0, (0, 0))])
def test_the_mirror_goes_where_it_can_change_a_decision(noise, strangers, share):
    random, label = np.random.default_rng(0), np.arange(2000) // 10
    person = np.where(stranger := random.random(2000) < 0.1, 200 + np.arange(2000), label)
    vectors = random.normal(size=(2200, 256))[person] + noise * random.normal(size=(2000, 256))
    vectors = (vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).astype(np.float16)
    chosen = doubt.doubtful(lambda: [vectors], label)
    assert share[0] <= chosen.mean() <= share[1] and round(chosen[stranger].mean()) == strangers
    assert np.array_equal(chosen, doubt.doubtful(lambda: np.array_split(vectors, 7), label))


def test_clean_mirrors_the_doubtful_alone_whatever_the_shards(demo_faces, untrained_model, tmp_path, monkeypatch):
    def clean(name, **settings):
        settings = QUICK | {name.replace("_", ".", 1): value for name, value in settings.items()}
        return embeddings(
            curation.clean(demo_faces / "faces", tmp_path / name, model=untrained_model, settings=settings).run
        )

    monkeypatch.setattr(doubt, "MIN_IMAGES", 10)
    monkeypatch.setattr(doubt, "doubtful", lambda pieces, label: label % 5 == 0)
    plain, mirrored, sparing = (clean("run", extract_mirror=mirror) for mirror in (False, True, "auto"))
    changed = (sparing != plain).any(1)
    assert 0.1 < changed.mean() < 0.5
    np.testing.assert_allclose(sparing[changed], mirrored[changed], atol=1e-3)
    assert np.array_equal(clean("small shards", ingest_shard_rows=40), sparing)

    monkeypatch.setattr(embedding, "INT8_MIN_IMAGES", 10)
    monkeypatch.setattr(openvino_graphs, "INT8_PRODUCTS", 0)
    quick = clean("int8")
    assert (quick != sparing).any(1).all() == openvino.has_bfloat16() and np.abs(quick - sparing).max() < 0.05
    assert np.array_equal(clean("small int8", ingest_shard_rows=40), quick)
    monkeypatch.setattr(loading, "load", None)
    assert np.array_equal(clean("int8"), quick)  # all from the store


@pytest.mark.skipif(not openvino.has_bfloat16(), reason="int8 is not used on this CPU")
def test_int8_is_taken_only_where_a_sample_shows_no_loss(people, shared):
    crops = [files[0].read_bytes() for files in people[:48]]
    embed = Embedder(loading.load(shared / "models" / "w600k_mbf.onnx"), ExtractSettings(mirror=False), "cpu")
    light = Embedder(backbones.build("small").eval(), embed.settings, "cpu")
    assert int8.calibrate(light, crops[:32]) is None
    quick = Embedder(embed.model, embed.settings, "cpu", int8.calibrate(embed, crops[:32]))
    cosines = torch.cosine_similarity(*(torch.from_numpy(each(crops[32:])) for each in (embed, quick)))
    assert quick.precision == "int8" and 0.98 < cosines.min() < 0.9995
    assert np.array_equal(quick.embed_pixels(map(quick.pixels, crops[:40:-1])), quick(crops[:40:-1]))
    grey = io.BytesIO()
    Image.new("RGB", (112, 112), "grey").save(grey, "PNG")  # which shows nothing of the ranges that faces reach
    assert int8.calibrate(embed, [grey.getvalue()] * 16 + crops[:16]) is None
