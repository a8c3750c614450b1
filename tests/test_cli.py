import json
import subprocess
import sys

import numpy as np
import polars as pl
import pytest

import curation
from curation import CurationError, cli
from curation.runs.labels import cleaned
from curation.runtime import preflight


@pytest.fixture
def command(monkeypatch, capsys):
    def run(*arguments, code=0):
        monkeypatch.setattr(sys, "argv", ["curation", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            cli.main()
        output = capsys.readouterr()
        assert stop.value.code == code, output.err
        return output.err if code else output.out

    return run


def test_help_loads_nothing_heavy():
    script = "import sys, curation.cli; print({'torch', 'numpy', 'pyarrow', 'pydantic'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"


def test_the_tensor_packages_load_without_the_pipeline_libraries():
    script = """
import importlib, pkgutil, sys
for name in ("ray", "dvc", "polars", "faiss", "pydantic", "typer", "onnxruntime"):
    sys.modules[name] = None
import curation.cleaning.cleaner
for package in ("curation.models", "curation.heads", "curation.training"):
    for module in pkgutil.iter_modules(importlib.import_module(package).__path__):
        importlib.import_module(f"{package}.{module.name}")
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_commands_chain_from_faces_to_a_model(command, demo_faces, untrained_model, tmp_path):
    faces, run = demo_faces / "faces", tmp_path / "run"
    assert "label_map.parquet" in command("clean", faces, "--model", untrained_model, "--out", run)
    command("embed", faces, "--model", untrained_model, "--out", tmp_path / "embedded")
    command("clean", tmp_path / "embedded" / "embeddings.parquet", "--out", tmp_path / "again")
    first, second = (
        pl.read_parquet(out / "label_map.parquet").select("key", "identity") for out in (run, tmp_path / "again")
    )
    assert first.head(len(second)).equals(second)

    options = ["--label-map", run / "label_map.parquet", "--steps", 3, "--loss", "cosface"]
    command("train", faces, "--out", tmp_path / "model", *options)
    assert (tmp_path / "model" / "model.onnx").is_file()
    assert not (tmp_path / "model" / "store").exists(), "the images were copied again"
    assert "holds the results of a cleaning run" in command("train", faces, "--out", run, *options, code=1)

    assert first["key"][0] in command("explain", run, first["key"][0])
    assert command("diff", run, run)
    assert "Exported" in command("export", run, "--format", "rec", "--out", tmp_path / "rec")


def test_measure_plants_noise_and_finds_it(command, planted_run):
    measured = json.loads(command("measure", planted_run.run.out, "--mix", "flips"))
    assert measured["error_after"] < measured["error_before"] / 10
    assert measured["kinds"]["flip"]["recall"] > 0.9


def test_evaluate_writes_the_accuracy(command, shared, tmp_path):
    model, pack = shared / "models" / "mobilefacenet.onnx", shared / "formats" / "small_lfw.bin"
    command("evaluate", "--model", model, "--pairs", pack, "--out", tmp_path / "metrics.json")
    assert json.loads((tmp_path / "metrics.json").read_text())["accuracy"] >= 0.8


def test_mistyped_paths_stop_before_any_work(command, demo_faces, tmp_path):
    faces, out = demo_faces / "faces", tmp_path / "run"
    assert "nowhere does not exist" in command("clean", "nowhere", "--out", out, code=1)
    assert "no.onnx does not exist" in command("clean", faces, "--model", "no.onnx", "--out", out, code=1)
    assert "no overrides file" in command("clean", faces, "--overrides", "no.csv", "--out", out, code=1)
    assert not out.exists()


def test_a_dry_run_estimates_and_writes_nothing(command, demo_faces, untrained_model, tmp_path):
    faces, out = demo_faces / "faces", tmp_path / "run"
    command("clean", faces, "--out", out, "--dry-run")
    given, trained = (curation.estimate(faces, out, model=model) for model in (untrained_model, None))
    assert given.records == len(list(faces.glob("*/*")))
    assert given.store_bytes > sum(file.stat().st_size for file in faces.glob("*/*"))
    assert 0 < given.seconds < trained.seconds
    assert not out.exists()


@pytest.mark.parametrize(("name", "lack"), [("BASE_BYTES", "of memory"), ("TABLE_BYTES_PER_IMAGE", "of disk")])
def test_a_long_job_that_cannot_fit_is_refused(planted, tmp_path, monkeypatch, name, lack):
    planted.write_parquet(source := tmp_path / "faces.parquet")
    monkeypatch.setattr(preflight, "LONG_RECORDS", 100)
    monkeypatch.setattr(preflight, name, 1 << 50)
    with pytest.raises(CurationError, match=lack):
        curation.clean(source, tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_a_label_map_is_not_used_on_other_data_with_the_same_keys(planted, tmp_path):
    vectors, labels = planted["embedding"].to_numpy(), planted["label"].to_numpy()
    first = curation.clean(vectors, tmp_path / "first", labels=labels).run
    other = curation.clean(vectors[::-1], tmp_path / "other", labels=labels[::-1].copy()).run
    with pytest.raises(CurationError, match="made from other data"):
        cleaned(other.manifest("ingest"), first.label_map)


def test_an_input_is_never_written_over(planted, tmp_path):
    planted.write_parquet(source := tmp_path / "review.parquet")
    with pytest.raises(CurationError, match="is an input"):
        curation.clean(source, tmp_path)
    assert pl.read_parquet(source).equals(planted)


def test_arrays_clean_like_a_frame(planted, planted_run, tmp_path):
    result = curation.clean(planted["embedding"].to_numpy(), tmp_path, labels=planted["label"].to_numpy())
    mine, theirs = result.label_map.collect(), planted_run.label_map.collect()
    assert mine["key"].to_list() == [str(row) for row in range(len(planted))]
    assert mine["identity"].equals(theirs["identity"])
    with pytest.raises(CurationError, match="N labels"):
        curation.clean(np.ones((3, 8)), tmp_path, labels=[1, 2])
