"""TorchScript, `torch.export` files and modules."""

import io
import json
import os
import pickle
import zipfile

import pytest
import torch
from PIL import Image
from torch import nn

from curation.errors import CurationError
from curation.models import loading, modules
from curation.models.backends.openvino import OpenVino
from curation.models.embedder import Embedder
from curation.models.face import FaceModel, Preprocessing
from curation.models.settings import ExtractSettings
from tests.simulated_gpu import simulated_gpu

pytestmark = pytest.mark.filterwarnings("ignore:.*deprecated", "ignore::torch.jit.TracerWarning")
EXACT = ExtractSettings(mirror=False, precision="float32")


class Network(nn.Module):
    """With what publishers' networks have: a block in another precision, PyTorch's attention, and two results."""

    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 8, 16, 16), nn.BatchNorm2d(8), nn.PReLU(8), nn.Dropout(0.4))
        self.attention = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)

    def forward(self, images):
        with torch.autocast("cpu", enabled=False):
            maps = self.stem(images)
        features = self.attention(maps.flatten(2).transpose(1, 2)).view(images.shape[0], -1)[:, :40]
        return features + torch.arange(40, device=images.device), features.norm(2, 1)


class Spectrum(nn.Module):
    """ONNX has no counterpart that the exporter knows."""

    def forward(self, images):
        return torch.fft.rfft2(images).abs()[:, :, :3, :3].flatten(1) / 1000


def embedded(model, pixels, device="cpu", settings=EXACT):
    crops = [Image.fromarray(image.permute(1, 2, 0).numpy()) for image in pixels]
    return torch.from_numpy(Embedder(model, settings, device)(crops))


def save(kind, network, path, length=1):
    sample = torch.zeros(length, 3, 112, 112)
    if kind == "export":
        free = ({0: torch.export.Dim("n")},) if length == 2 else None
        torch.export.save(torch.export.export(network, (sample,), dynamic_shapes=free), path)
    else:
        torch.jit.save(
            torch.jit.script(network) if kind == "script" else torch.jit.trace(network, sample, check_trace=False), path
        )
    return path


@pytest.mark.parametrize(("kind", "length"), [("trace", 1), ("export", 1), ("export", 2), ("export", 4)])
def test_a_saved_program_gives_its_module_s_features(kind, length, unsettle, pixels, tmp_path, monkeypatch):
    network = unsettle(Network())
    expected = network(pixels / 127.5 - 1)[0].detach()
    path = save(kind, network, tmp_path / ("face.pt2" if kind == "export" else "face.pt"), length)
    model = pickle.loads(pickle.dumps(loading.load(path)))
    results = [model(pixels), embedded(model, pixels)]
    if kind == "export":
        monkeypatch.setattr("curation.models.backends.pytorch.CUDA_BATCH", 4)
        with simulated_gpu() as gpu:
            results.append(embedded(model, pixels, "cuda"))
        assert gpu.operations["convolution"]
    for features in results:
        torch.testing.assert_close(features, expected, rtol=1e-4, atol=1e-4)
    assert (embedded(model, pixels, settings=ExtractSettings(mirror=False)) - expected).abs().max() < 0.3
    with pytest.raises(CurationError, match="cannot be trained"):
        loading.load_trainable(path)


def test_a_frozen_script_runs(unsettle, pixels, tmp_path):
    network = unsettle(nn.Sequential(nn.Conv2d(3, 2, 16, 16), nn.BatchNorm2d(2), nn.Flatten()))
    torch.jit.freeze(torch.jit.script(network)).save(tmp_path / "face.pt")
    features = embedded(loading.load(tmp_path), pixels)
    torch.testing.assert_close(features, network(pixels / 127.5 - 1), rtol=1e-4, atol=1e-4)


def test_a_script_takes_its_size_from_a_sidecar_and_runs_in_openvino(pixels, tmp_path):
    network = nn.Sequential(nn.Conv2d(3, 2, 8, 8), nn.Flatten(), nn.Linear(98, 8)).eval()
    with pytest.raises(CurationError, match=r"face\.pt fails on a 112 x 112 crop"):
        loading.load(save("script", network, tmp_path / "face.pt"))
    (tmp_path / "face.yaml").write_text("size: 56\ncolour: BGR")
    model, pixels = loading.load(tmp_path), pixels[:, :, :56, :56]
    assert isinstance(Embedder(model, EXACT, "cpu").backend, OpenVino)
    torch.testing.assert_close(embedded(model, pixels), network(pixels.flip(1) / 127.5 - 1), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("kind", ["trace", "export"])
@pytest.mark.parametrize("layer", [nn.Dropout(), nn.BatchNorm2d(3)])
def test_a_program_in_training_mode_is_refused(kind, layer, tmp_path):
    with pytest.raises(CurationError, match="saved in training mode"):
        loading.load(save(kind, nn.Sequential(layer, nn.Flatten()), tmp_path / "face.pt2"))


def test_a_script_that_writes_a_file_is_refused_unrun(tmp_path):
    class Writer(nn.Module):
        def __init__(self, name: str):
            super().__init__()
            self.name = name

        def forward(self, images):
            torch.save(images, self.name)
            return images.flatten(1)

    with pytest.raises(CurationError, match=r"face\.pt calls torch\.save"):
        loading.load(save("script", Writer(str(tmp_path / "ran")), tmp_path / "face.pt"))
    assert not (tmp_path / "ran").exists()


def test_nothing_in_an_export_is_unpickled_or_evaluated(tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.makedirs, (str(tmp_path / "ran"),)

    torch.save(MakesAFolder(), pickled := io.BytesIO())
    path = save("export", nn.Sequential(nn.Conv2d(3, 4, 112), nn.Flatten()), tmp_path / "face.pt2")
    with zipfile.ZipFile(path) as archive:
        members = {name.partition("/")[2]: archive.read(name) for name in archive.namelist()}

    def load(changes):
        with zipfile.ZipFile(path, "w") as archive:
            for name, content in (members | changes).items():
                archive.writestr(f"face/{name}", content)
        return loading.load(path)

    graph, index = "models/model.json", "data/weights/model_weights_config.json"
    guarded = json.loads(members[graph]) | {"guards_code": [f"__import__('os').makedirs({str(tmp_path / 'ran')!r})"]}
    assert load({"data/sample_inputs/model.pt": pickled.getvalue(), graph: json.dumps(guarded)}).dimension == 4
    with pytest.raises(CurationError, match=r"face\.pt2: it holds 0\.weight as a pickle"):
        as_pickles = members[index].replace(b'"use_pickle": false', b'"use_pickle": true')
        load({index: as_pickles, "data/weights/weight_0": pickled.getvalue()})
    for target in (b"torch.load", b"torch.ops.aten.from_file.default"):
        with pytest.raises(CurationError, match=f"it calls {target.decode()}"):
            load({graph: members[graph].replace(b"torch.ops.aten.conv2d.default", target)})
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(("kind", "suffix"), [(Network, ".onnx"), (Spectrum, ".pt")])
def test_a_module_becomes_a_file_and_is_left_as_it_was(kind, suffix, unsettle, pixels, tmp_path):
    network = unsettle(kind())
    expected = network(pixels / 127.5 - 1)
    path = modules.save(nn.DataParallel(network.train()), tmp_path)
    assert path.suffix == suffix and all(layer.training for layer in network.modules())
    features = embedded(loading.load(path), pixels)
    torch.testing.assert_close(features, expected[0] if kind is Network else expected, rtol=1e-4, atol=1e-4)


def test_a_module_s_file_is_named_by_its_weights_and_preprocessing(transformer, tmp_path):
    first = modules.save(transformer, tmp_path)
    assert modules.save(transformer, tmp_path) == first
    stated = modules.save(FaceModel(transformer, preprocessing := Preprocessing(112, "BGR", 0, 255), 64), tmp_path)
    assert loading.load(stated).preprocessing == preprocessing
    transformer.token.data += 1
    assert len({first, stated, modules.save(transformer, tmp_path)}) == 3
    with pytest.raises(CurationError, match="The module Conv2d gives 1 x 4 x 110 x 110"):
        modules.save(nn.Conv2d(3, 4, 3), tmp_path)
