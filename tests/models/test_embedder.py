import io

import numpy as np
import pyarrow.parquet as pq
import pytest
import torch
from PIL import Image

from curation.errors import CurationError
from curation.models import backbones, hardware, loading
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
    assert np.array_equal(embedder(crops[::-3]), features[::-3])
    assert np.array_equal(embedder(crops[5:6]), features[5:6])

    face = Image.open(io.BytesIO(crops[0]))
    others = [face.resize((224, 224)), face.resize((150, 150)), face.crop((8, 0, 104, 112))]
    assert cosine(embedder(others), features[:1]) > 0.97


@pytest.mark.gpu
def test_a_compiled_backbone_gives_the_same_features(pixels, unsettle):
    model, crops = unsettle(backbones.build("ir18", 32)), encode(pixels[:, :, :32, :32])
    eager, compiled = (Embedder(model, ExtractSettings(compile=choice), "cuda")(crops) for choice in (False, True))
    assert cosine(eager, compiled) > 0.999


def test_a_crop_is_padded_and_never_stretched():
    crop = np.asarray(square_crop(Image.new("RGB", (96, 112), "white"), 56))
    assert crop.shape == (56, 56, 3)
    assert (crop[:, 4:52] == 255).all()
    assert not crop[:, :4].any() and not crop[:, 52:].any()


def test_a_cpu_without_bfloat16_or_onednn_runs_float32(pixels, unsettle, monkeypatch):
    monkeypatch.setattr(hardware, "has_onednn", lambda: False)
    model = unsettle(backbones.build("small"))
    embedder = Embedder(model, ExtractSettings(mirror=False), "cpu")
    assert embedder.precision == "float32"
    assert cosine(embedder(encode(pixels)), model(pixels)) > 0.9999


def test_bad_bytes_and_bad_weights_are_errors(pixels):
    model = backbones.build("small")
    with pytest.raises(CurationError, match="not an image"):
        Embedder(model, ExtractSettings())([b"text"])
    model.network[-1].running_var.fill_(torch.nan)
    with pytest.raises(CurationError, match="not finite"):
        Embedder(model, ExtractSettings())(encode(pixels))
