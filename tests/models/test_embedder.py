import io
import os
import subprocess
import sys
from unittest.mock import Mock

import numpy as np
import pyarrow.parquet as pq
import pytest
import torch
from PIL import Image

from curation.errors import CurationError
from curation.models import backbones, hardware, loading
from curation.models.backends import openvino
from curation.models.backends.openvino import OpenVino
from curation.models.backends.pytorch import PyTorch
from curation.models.embedder import Embedder
from curation.models.face import square_crop
from curation.models.settings import ExtractSettings

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


def cosine(first, second):
    return torch.cosine_similarity(torch.as_tensor(first).float(), torch.as_tensor(second).float()).min()


def encode(pixels):
    crops = []
    for image in pixels:
        Image.fromarray(image.permute(1, 2, 0).numpy()).save(buffer := io.BytesIO(), "PNG")
        crops.append(buffer.getvalue())
    return crops


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("precision", ["auto", "float32"])
@pytest.mark.parametrize(("name", "size"), [("small", 56), ("mobilefacenet", 32), ("ir18", 16)])
def test_features_are_the_mean_of_image_and_mirror(name, size, precision, device, pixels, unsettle):
    model = unsettle(backbones.build(name, size))
    pixels = pixels[:, :, :size, :size]
    expected = ((model(pixels) + model(pixels.flip(3))) / 2).detach()
    embedder = Embedder(model.train(), ExtractSettings(precision=precision), device)
    features = embedder(encode(pixels))
    assert features.dtype == np.float32
    error = np.linalg.norm(features - expected.numpy()) / expected.norm()
    assert error < (1e-4 if (embedder.precision, device) == ("float32", "cpu") else 0.03)
    assert model.training
    torch.testing.assert_close((model.eval()(pixels) + model(pixels.flip(3))) / 2, expected)


@pytest.mark.parametrize("device", DEVICES)
def test_real_faces_match_float32_whatever_their_batch_mates(device, shared, lfw):
    rows = pq.read_table(shared / "faces" / "lfw.parquet").take(np.arange(0, 13_000, 220)).to_pydict()
    crops = [(lfw / key).read_bytes() for key in rows["key"]]
    embedder = Embedder(loading.load(shared / "models" / "mobilefacenet.onnx"), ExtractSettings(), device)
    features = embedder(crops)
    assert cosine(features, np.array(rows["embedding"])) >= 0.999
    for part in (slice(None, None, -3), slice(5, 6)):
        assert np.array_equal(embedder.embed_pixels(map(embedder.pixels, crops[part])), features[part])

    face = Image.open(io.BytesIO(crops[0]))
    others = [face.resize((224, 224)), face.resize((150, 150)), face.crop((8, 0, 104, 112))]
    assert cosine(embedder(others), features[:1]) > 0.97


@pytest.mark.gpu
def test_a_compiled_backbone_gives_the_same_features(pixels, unsettle):
    model, crops = unsettle(backbones.build("ir18", 32)), encode(pixels[:, :, :32, :32])
    eager, compiled = (Embedder(model, ExtractSettings(compile=choice), "cuda")(crops) for choice in (False, True))
    assert cosine(eager, compiled) > 0.999


def test_identical_bytes_take_one_pass(pixels):
    embedder, (a, b, c) = Embedder(backbones.build("small").eval(), ExtractSettings(), "cpu"), encode(pixels)
    expected = embedder.embed_pixels(map(embedder.pixels, (a, b, c)))
    embedder.pixels = Mock(wraps=embedder.pixels)
    assert np.array_equal(embedder([a, b, a]), expected[[0, 1, 0]])
    assert np.array_equal(embedder([c, b]), expected[[2, 1]])
    assert embedder.pixels.call_count == 3


def test_a_crop_is_padded_and_never_stretched():
    crop = np.asarray(square_crop(Image.new("RGB", (96, 112), "white"), 56))
    assert crop.shape == (56, 56, 3)
    assert (crop[:, 4:52] == 255).all()
    assert not crop[:, :4].any() and not crop[:, 52:].any()


def test_a_cpu_without_openvino_or_bfloat16_runs_pytorch_in_float32(pixels, unsettle, monkeypatch):
    monkeypatch.setitem(sys.modules, "openvino", None)
    monkeypatch.setattr(openvino, "_core", openvino._core.__wrapped__)  # as if it had never been loaded
    monkeypatch.setattr(hardware, "has_bfloat16", lambda device: False)
    model = unsettle(backbones.build("small"))
    embedder = Embedder(model, ExtractSettings(mirror=False), "cpu")
    assert isinstance(embedder.backend, PyTorch) and embedder.precision == "float32"
    assert cosine(embedder(encode(pixels)), model(pixels)) > 0.9999


def test_the_number_of_cores_changes_no_bit(shared, lfw, monkeypatch):
    """This model's second layer has groups of two channels, which are widened."""
    model = loading.load(shared / "models" / "w600k_mbf.onnx")
    crops, features = [file.read_bytes() for file in sorted(lfw.glob("Aa*/*.jpg"))[:9]], []
    for cores in (1, 2):
        monkeypatch.setattr(torch, "get_num_threads", lambda cores=cores: cores)
        embedder = Embedder(model, ExtractSettings(mirror=False), "cpu")
        with pytest.raises(CurationError, match="not an image"):
            embedder([*crops, b"text"])
        features.append(embedder(crops))
    assert isinstance(embedder.backend, OpenVino) and np.array_equal(*features)
    pixels = torch.from_numpy(np.stack(list(map(embedder.pixels, crops)))).permute(0, 3, 1, 2)
    assert cosine(features[0], model(pixels)) > 0.999


def test_openvino_is_imported_without_its_telemetry(tmp_path):
    script = """
import sys
from unittest.mock import Mock
class Watcher:  # stops the process before the telemetry could start
    def find_spec(name, *_):
        if "telemetry" in name and "openvino" in name:
            sys.exit(f"{name} was imported")
sys.meta_path.insert(0, Watcher)
from curation.models.backends.openvino_graphs import library
assert "CPU" in library().Core().get_versions("CPU") and "openvino.tools.ovc" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True, timeout=120, env=os.environ | {"HOME": str(tmp_path)})
    assert not list(tmp_path.iterdir())


def test_a_signal_is_handled_after_embedders_have_come_and_gone():
    script = """
import gc, signal
from curation.models import backbones
from curation.models.embedder import Embedder
from curation.models.settings import ExtractSettings
first, second = (Embedder(backbones.build("small", 16), ExtractSettings(), "cpu") for _ in range(2))
del first
gc.collect()
del second
gc.collect()
try:
    signal.raise_signal(signal.SIGINT)
except KeyboardInterrupt:
    print("interrupted")
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True, timeout=120) == "interrupted\n"


def test_bad_bytes_and_bad_weights_are_errors(pixels):
    model = backbones.build("small")
    with pytest.raises(CurationError, match="not an image"):
        Embedder(model, ExtractSettings())([b"text"])
    model.network[-1].running_var.fill_(torch.nan)
    with pytest.raises(CurationError, match="not finite"):
        Embedder(model, ExtractSettings())(encode(pixels))
