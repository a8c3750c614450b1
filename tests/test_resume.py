"""Work that is cut short, or that grows."""

import errno
import os
import resource
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import polars as pl
import pytest

import curation

SETTINGS = {"ingest.shard_rows": 8, "retrain.steps": 60, "retrain.image_size": 16, "retrain.checkpoint_steps": 5}
ENVIRONMENT = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}


def embedded(out):
    return {file: file.stat().st_mtime_ns for file in out.glob("store/embeddings/*/*.parquet")}


def kill_when(condition, command, folder):
    with subprocess.Popen(command, cwd=folder, env=ENVIRONMENT, start_new_session=True) as process:
        while not condition():
            assert process.poll() is None, "it ended before it could be killed"
            time.sleep(0.005)
        os.killpg(process.pid, signal.SIGKILL)


@pytest.fixture(scope="module")
def whole(demo_faces, untrained_model, tmp_path_factory):
    return curation.clean(
        demo_faces / "faces", tmp_path_factory.mktemp("whole"), model=untrained_model, settings=SETTINGS
    )


def test_a_killed_clean_skips_its_finished_shards(whole, demo_faces, untrained_model, tmp_path):
    options = ["--model", untrained_model, "--out", tmp_path, "--set=ingest.shard_rows=8"]
    kill_when(lambda: len(embedded(tmp_path)) >= 2, ["curation", "clean", demo_faces / "faces", *options], tmp_path)
    before = embedded(tmp_path)
    assert not (tmp_path / "label_map.parquet").exists()

    again = curation.clean(demo_faces / "faces", tmp_path, model=untrained_model, settings=SETTINGS)

    assert before.items() < embedded(tmp_path).items()
    assert again.label_map.collect().equals(whole.label_map.collect())


def test_a_killed_dvc_repro_goes_on_to_the_same_label_map_and_model(whole, demo_faces, untrained_model, tmp_path):
    folder = curation.init(tmp_path / "project", demo_faces / "faces", model=untrained_model, settings=SETTINGS)
    out, command, versions = folder / "outputs", ["dvc", "repro", "retrain"], set()
    kill_when(lambda: len(embedded(out)) >= 2, command, folder)
    before = embedded(out)

    def checkpointed():
        versions.update(file.stat().st_mtime_ns for file in out.glob("store/training/*/checkpoint.safetensors"))
        return len(versions) >= 3

    kill_when(checkpointed, command, folder)
    assert before.items() < embedded(out).items()
    assert pl.read_parquet(out / "label_map.parquet").equals(whole.label_map.collect())

    def retrain(*command):
        done = subprocess.run(command, cwd=folder, env=ENVIRONMENT, capture_output=True, text=True, check=True)
        return (out / "retrain" / "model.onnx").read_bytes(), "resuming after step" in done.stderr

    model, resumed = retrain(*command)
    shutil.rmtree(out / "store" / "training")
    assert resumed
    assert retrain("curation", "stage", "retrain") == (model, False)


def test_adding_a_source_embeds_only_that_source(whole, demo_faces, untrained_model, tmp_path):
    for name in ("name001", "name002"):
        shutil.copytree(demo_faces / "faces" / name, tmp_path / "more" / name)
    shutil.copytree(whole.run.store, tmp_path / "run" / "store")
    before, sources = embedded(tmp_path / "run"), [demo_faces / "faces", tmp_path / "more"]

    curation.clean(sources, tmp_path / "run", model=untrained_model, settings=SETTINGS)

    added = dict(embedded(tmp_path / "run").items() - before.items())
    assert pl.read_parquet(list(added))["source"].unique().to_list() == ["more"]


def test_a_full_disk_leaves_the_earlier_results_whole(planted, tmp_path):
    planted.write_parquet(source := tmp_path / "faces.parquet")
    out = curation.clean(source, tmp_path / "run").run.out
    before = {file: file.read_bytes() for file in out.rglob("*") if file.is_file()}
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, limits[1]))
    try:
        with pytest.raises(OSError) as full:
            curation.clean(source, out, settings={"merge.purity": 0.99})
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert full.value.errno == errno.EFBIG
    assert {file: file.read_bytes() for file in out.rglob("*") if file.is_file()} == before
