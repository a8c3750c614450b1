import pickle
import subprocess
import sys
from dataclasses import replace

import pytest
import torch
from torch import nn

from curation.errors import CurationError
from curation.models import backbones, export, hardware, loading
from curation.models.face import Preprocessing
from curation.models.graphs import host


@pytest.mark.parametrize("name", backbones.BACKBONES)
def test_every_weight_of_every_backbone_gets_a_gradient(name, pixels):
    model = backbones.build(name, size=28, dimension=8)
    features = model(pixels)
    features[0].sum().backward()
    assert features.shape == (3, 8)
    assert all(weight.grad is not None and weight.grad.isfinite().all() for weight in model.parameters())


@pytest.mark.parametrize(
    ("name", "millions"), [("ir18", 24.0), ("ir34", 34.1), ("ir50", 43.6), ("ir100", 65.2), ("mobilefacenet", 1.0)]
)
def test_backbones_have_their_published_sizes(name, millions):
    with torch.device("meta"):
        assert round(sum(weight.numel() for weight in backbones.build(name).parameters()) / 1e6, 1) == millions


@pytest.mark.parametrize(
    ("name", "size", "colour"), [("small", None, "RGB"), ("mobilefacenet", 56, "RGB"), ("ir18", 28, "BGR")]
)
def test_an_export_matches_in_onnxruntime_and_loads_back_trainable(name, size, colour, pixels, unsettle, tmp_path):
    model = unsettle(backbones.build(name, size)).to(memory_format=torch.channels_last)
    model.preprocessing = replace(model.preprocessing, colour=colour)
    expected = model(pixels).detach()
    export.to_onnx(model.train(), tmp_path / "model.onnx")
    assert all(layer.training for layer in model.modules())

    (features,) = host.session(tmp_path / "model.onnx").run(None, {"image": (pixels.numpy() / 127.5 - 1).astype("f4")})
    torch.testing.assert_close(torch.from_numpy(features), expected, rtol=1e-3, atol=1e-4)

    loaded = pickle.loads(pickle.dumps(loading.load_trainable(tmp_path)))
    assert (loaded.preprocessing, loaded.dimension) == (Preprocessing(), model.dimension)
    torch.testing.assert_close(loaded(pixels), expected, rtol=1e-3, atol=1e-4)
    with hardware.autocast(torch.device("cpu"), hardware.choose_precision(torch.device("cpu"))):
        loaded.train()(pixels)[0].sum().backward()
    assert all(weight.grad is not None for weight in loaded.parameters())
    norms = [sum(isinstance(layer, nn.BatchNorm2d) for layer in each.modules()) for each in (model, loaded)]
    assert norms[0] == norms[1]


def test_preprocessing_travels_with_the_export(pixels, tmp_path):
    model = backbones.build("small").eval()
    model.preprocessing = Preprocessing(50, mean=100.0, scale=50.0)
    export.to_onnx(model, tmp_path / "model.onnx")
    loaded = loading.load(tmp_path)
    assert loaded.preprocessing == model.preprocessing
    torch.testing.assert_close(loaded(pixels), model(pixels))


def test_bad_choices_are_named():
    with pytest.raises(CurationError, match=r"resnet.*small, mobilefacenet"):
        backbones.build("resnet")
    with pytest.raises(CurationError, match="size"):
        backbones.build("small", size=0)
    with pytest.raises(CurationError, match="cuda:99"):
        hardware.choose_device("cuda:99")
    with pytest.raises(CurationError, match="int8"):
        hardware.choose_precision(torch.device("cpu"), "int8")


def test_embedding_needs_only_a_bare_pytorch_box():
    script = """
import sys
sys.modules.update(dict.fromkeys(["onnx", "onnxruntime", "openvino", "safetensors", "huggingface_hub", "rich"]))
sys.modules.update(dict.fromkeys(["ray", "polars", "ruamel", "xxhash"]))
from curation.models import backbones, embedder, export, loading, settings
from PIL import Image
embed = embedder.Embedder(backbones.build("small"), settings.ExtractSettings())
assert embed([]).shape == (0, 128) and embed([Image.new("RGB", (56, 56))]).shape == (1, 128)
"""
    subprocess.run([sys.executable, "-c", script], check=True, timeout=120)
