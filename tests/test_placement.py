"""Where the work runs when there is a GPU, and how often the host waits for it. The GPU here is simulated."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from curation.models import backbones
from curation.models.embedder import Embedder
from curation.models.settings import ExtractSettings
from tests.simulated_gpu import simulated_gpu


def test_the_simulated_gpu_refuses_what_cuda_refuses():
    with simulated_gpu(capacity_bytes=1000) as gpu:
        there = torch.arange(4.0).to("cuda")
        assert (there * torch.tensor(2.0)).device.type == "cuda" and there.tolist() == [0, 1, 2, 3]
        for mixed in (lambda: there + torch.ones(4), lambda: torch.ones(4)[there.long()]):
            with pytest.raises(RuntimeError, match="same device"):
                mixed()
        with pytest.raises(TypeError, match="to numpy"):
            np.asarray(there)
        with pytest.raises(torch.OutOfMemoryError):
            torch.zeros(250, device="cuda")
        assert gpu.used_bytes == there.nbytes


@pytest.mark.parametrize(
    ("work", "waits"),
    [
        (lambda there: torch.ones(4).pin_memory().to("cuda", non_blocking=True) + there, 0),
        (lambda there: torch.ones(4).to("cuda", non_blocking=True), 1),
        (lambda there: torch.tensor([1.0], device="cuda"), 1),
        (lambda there: there[[0, 1]], 1),
        (lambda there: there[there > 0], 1),
        (lambda there: there.nonzero(), 1),
        (lambda there: there.sum().item(), 1),
        (lambda there: bool(there.any()), 1),
        (lambda there: there.cpu(), 1),
    ],
)
def test_the_simulated_gpu_counts_the_waits(work, waits):
    with simulated_gpu() as gpu:
        work(torch.ones(4, device="cuda"))
    assert len(gpu.waits) == waits


def test_extraction_runs_on_the_gpu_and_waits_once_for_all_its_batches():
    model, settings = backbones.build("small", 16), ExtractSettings(precision="float32")
    crops = list(map(Image.fromarray, np.random.default_rng(0).integers(256, size=(300, 16, 16, 3), dtype=np.uint8)))
    with simulated_gpu() as gpu:
        embed = Embedder(model, settings, "cuda")
        gpu.waits.clear()
        gpu.host_values.clear()
        features = embed(crops)
    assert len(gpu.waits) == 1, gpu.waits
    assert gpu.operations["convolution"] and not gpu.host_values["convolution"]
    np.testing.assert_allclose(features, Embedder(model, settings, "cpu")(crops), rtol=1e-3, atol=1e-4)


def test_the_gpu_tests_and_benchmarks_need_nothing_that_a_bare_gpu_machine_lacks():
    lacking = ["dvc", "faiss", "openvino", "polars", "pydantic", "ray", "ruamel", "s3fs"]
    program = f"""
import sys
sys.modules.update(dict.fromkeys({lacking}))
sys.path.insert(0, "benchmarks")
import gpu, pytest, tensors
sys.exit(pytest.main([*gpu.pytest_arguments()[2:], "--collect-only"]))
"""
    done = subprocess.run(
        [sys.executable, "-c", program], cwd=Path(__file__).parents[1], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert all(f"tests/{part}/" in done.stdout for part in ("cleaning", "heads", "models", "training"))
