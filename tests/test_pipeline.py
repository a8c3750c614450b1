"""A real `dvc repro` and a real Ray, on a few generated faces."""

import ipaddress
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest

import curation
from curation import config
from curation.commands import project
from curation.runs.run import Run
from curation.stages import fingerprint

CLEANING = ["ingest", "teacher", "extract", "shards", "evolve", "merge", "report"]
QUICK = {"steps": 12, "image_size": 28}


def run(command, folder, home):
    """Returns the output, and every IP address that the command's processes listened on, dialled or sent to."""
    if not shutil.which("strace"):
        pytest.skip("strace is needed to watch the sockets")
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}", "HOME": home}
    for name in ("DVC_NO_ANALYTICS", "CI"):  # the project's own settings must be enough
        environment.pop(name, None)
    trace = home.parent / "trace"
    watch = ["strace", "-f", "--seccomp-bpf", "-qq", "-s0", "-e", "trace=connect,bind,sendto", "-o", trace]
    done = subprocess.run(
        [*watch, *command], cwd=folder, env=environment, capture_output=True, text=True, timeout=400, check=False
    )
    assert done.returncode == 0, done.stdout + done.stderr
    found = re.findall(r'inet_addr\("([^"]+)"|inet_pton\(AF_INET6, "([^"]+)"', trace.read_text())
    return done.stdout, {ipaddress.ip_address((v4 or v6).removeprefix("::ffff:")) for v4, v6 in found}


def repro(folder, home, *targets):
    output, addresses = run(["dvc", "repro", *targets], folder, home)
    assert all(address.is_loopback for address in addresses), addresses
    return re.findall(r"Running stage '(\w+)'", output), addresses


def edit(folder, values):
    from ruamel.yaml import YAML

    YAML().dump(config.assign(config.read_yaml(folder / "params.yaml"), values), folder / "params.yaml")


@pytest.fixture
def home(tmp_path):
    (tmp_path / "home").mkdir()
    return tmp_path / "home"


def test_a_project_runs_every_stage_once_and_then_only_what_changed(demo_faces, tmp_path, home):
    folder, faces = tmp_path / "a project", shutil.copytree(demo_faces / "faces", tmp_path / "faces")
    quick = [f"--set={section}.{name}={value}" for section in ("teacher", "retrain") for name, value in QUICK.items()]
    options = ["--data", "faces", *quick, "--set=evaluate.baseline=true"]
    assert not run(["curation", "init", folder, *options], tmp_path, home)[1]

    assert set(repro(folder, home)[0]) == {"fingerprint", *CLEANING, "retrain", "evaluate"}
    label_map = pl.read_parquet(folder / "outputs" / "label_map.parquet")
    assert sorted(label_map["key"]) == sorted(file.relative_to(faces).as_posix() for file in faces.glob("*/*"))
    assert label_map.filter(reason="unreadable").height == 1
    metrics = json.loads((folder / "outputs" / "metrics.json").read_text())
    assert "self-labelled" in metrics["benchmark"]
    assert metrics["accuracy"] > 0.7 and metrics["tar_at_far_1e-1"] > 0.4  # chance gives 0.5 and 0.1
    assert "original_labels.accuracy" in run(["dvc", "metrics", "show"], folder, home)[0]
    run(["dvc", "plots", "show", "--out", tmp_path / "plots"], folder, home)
    assert "Retraining loss" in (tmp_path / "plots" / "index.html").read_text()

    edit(folder, {"runtime.cpus": 1, "runtime.device": "cpu"})
    assert repro(folder, home)[0] == ["fingerprint"]

    # The shards are gone too, and the report needs them.
    edit(folder, {"merge.threshold": 0.999, "merge.purity": 0.6})  # a weak teacher can override the first
    shutil.rmtree(folder / "outputs" / "store")
    assert repro(folder, home, "report")[0] == ["fingerprint", "merge", "report"]

    next(faces.glob("*/*")).unlink()
    assert repro(folder, home, "ingest")[0] == ["fingerprint", "ingest"]


@pytest.mark.parametrize("cpus", [1, 2])
def test_ray_stays_on_loopback_and_matches_one_process(cpus, demo_faces, untrained_model, tmp_path, home):
    settings = {"ingest.shard_rows": 64, "extract.precision": "float32"}
    alone = curation.embed(demo_faces / "faces", untrained_model, tmp_path / "alone", settings=settings)
    folder = curation.init(tmp_path / "project", demo_faces / "faces", model=untrained_model, settings=settings)
    # Ingest is done already, so Ray starts once.
    shutil.copytree(tmp_path / "alone" / "store", store := folder / "outputs" / "store")
    shutil.rmtree(store / "embeddings")
    edit(folder, {"runtime.ray": "always", "runtime.cpus": cpus})

    stages, addresses = repro(folder, home, "extract")

    assert stages[-1] == "extract"
    assert addresses, "Ray did not start"
    assert not (home / ".ray").exists()
    assert not (home / "ray_bootstrap_config.yaml").exists()
    here, there = pl.read_parquet(alone), curation.Results(folder).embeddings.collect()
    assert here["key"].equals(there["key"])
    assert abs(here["embedding"].to_numpy() - there["embedding"].to_numpy()).max() < 2e-3


def test_init_keeps_faces_out_of_git_and_overwrites_nothing(demo_faces, tmp_path):
    faces = shutil.copytree(demo_faces / "faces", tmp_path / "my [faces]")
    curation.init(tmp_path, faces, preset="ms1mv0", settings={"merge.purity": "0.7"})

    settings = project.load_config(tmp_path)
    assert (settings.sources, settings.merge.purity, settings.teacher.steps) == (("my [faces]",), 0.7, 240_000)
    untracked = subprocess.check_output(["git", "status", "--short", "-uall"], cwd=tmp_path, text=True)
    assert "params.yaml" in untracked
    assert ".jpg" not in untracked
    dvc = (tmp_path / ".dvc" / "config").read_text().lower()
    assert "analytics = false" in dvc
    assert "check_update = false" in dvc
    with pytest.raises(curation.CurationError, match="already has dvc"):
        curation.init(tmp_path, faces)


def test_a_models_stated_preprocessing_is_part_of_its_fingerprint(demo_faces, untrained_model, tmp_path):
    model = shutil.copy(untrained_model, tmp_path / "face.onnx")
    settings = config.validate({"sources": [str(demo_faces / "faces")], "teacher": {"model": str(model)}})
    seen = set()
    for colour in ("RGB", "BGR "):
        (tmp_path / "face.yaml").write_text(f"colour: {colour}")
        fingerprint.write(Run(settings, tmp_path / "out"))
        seen.add((tmp_path / "out" / "fingerprint" / "teacher.json").read_text())
    assert len(seen) == 2


@pytest.mark.parametrize("name", ["params.yaml", "configs/params.yaml"])
def test_the_demo_and_a_new_project_have_every_parameter_that_dvc_watches(name):
    root = Path(__file__).parents[1]
    params, stages = config.read_yaml(root / name), config.read_yaml(root / "dvc.yaml")["stages"]
    for watched in (watched for stage in stages.values() for watched in stage.get("params", [])):
        section, _, setting = watched.partition(".")
        assert section in params and (not setting or setting in params[section]), watched
    config.validate(params)
