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


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("no CUDA device")
