import os
import tarfile
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def shared():
    """The folder of real faces and models, which are not part of the project."""
    folder = Path(os.environ.get("CURATION_TEST_DATA", Path(__file__).parents[2] / "shared")).absolute()
    if not (folder / "faces").is_dir():
        pytest.skip(f"no real faces in {folder}: set CURATION_TEST_DATA")
    return folder


@pytest.fixture(scope="session")
def lfw(shared, tmp_path_factory):
    """The LFW crops, unpacked: NAME/NAME_0001.jpg."""
    folder = tmp_path_factory.mktemp("faces")
    with tarfile.open(shared / "faces" / "lfw.tar.gz") as archive:
        archive.extractall(folder, filter="data")
    return folder / "lfw"


@pytest.fixture(scope="session")
def demo_faces(tmp_path_factory):
    """A small demo folder: `faces/` and the truth."""
    from curation.commands import demo

    demo.make(folder := tmp_path_factory.mktemp("demo"), people=16, seed=1)
    return folder


@pytest.fixture(scope="session")
def untrained_model(tmp_path_factory):
    import torch

    from curation.models import backbones, export

    torch.manual_seed(0)
    export.to_onnx(backbones.build("small", 28), path := tmp_path_factory.mktemp("model") / "untrained.onnx")
    return path


@pytest.fixture(scope="session")
def planted():
    """Embeddings of 40 people, keyed PERSON/NUMBER, with one fault of each kind and some awkward names."""
    import numpy as np
    import polars as pl

    rng = np.random.default_rng(0)
    person = np.concatenate([np.arange(40).repeat(14), np.arange(40, 70)])  # the last 30 are strangers
    vectors = rng.normal(size=(70, 96))[person] + 0.8 * rng.normal(size=(len(person), 96))
    names = np.array([f"p{number % 40}" for number in range(70)], object)
    names[10:15] = ["</script><img src=x onerror=alert(1)>", '=1+1,"x"', "Zoë 李", "007", "{identity}"]
    labels = names[person]
    labels[:5] = "alias"  # person 0 is under two labels
    labels[person == 2] = "p1"
    labels[28:33] = "p30"  # person 2 is inside two other people's labels
    labels[np.arange(5, 25) * 14] = names[np.arange(6, 26)]  # one image of each is misfiled
    vectors[-31] = vectors[-32]  # a copy
    keys = [f"{who}/{number}" for number, who in enumerate(person)]
    return pl.DataFrame({"key": keys, "label": labels.tolist(), "embedding": vectors.astype(np.float32)})


@pytest.fixture(scope="session")
def clean_planted(planted, tmp_path_factory):
    """A function that cleans `planted`, or another frame, under the overrides given as text."""
    from curation import api

    def clean(overrides=None, frame=planted, **settings):
        folder = tmp_path_factory.mktemp("planted")
        if overrides:
            (folder / "overrides.csv").write_text(overrides, encoding="utf-8")
        return api.clean(frame, folder / "run", overrides=overrides and folder / "overrides.csv", settings=settings)

    return clean


@pytest.fixture(scope="session")
def planted_run(clean_planted):
    return clean_planted()


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        from curation.models.hardware import usable_gpus

        if not usable_gpus():
            pytest.skip("no CUDA device")
