import json
import os
import subprocess
import sys
import threading
import types
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import onnx
import pytest
import torch
from safetensors.torch import save, save_file
from torch import nn

from curation.errors import CurationError
from curation.models import backbones, catalogue, loading, locating
from curation.models.face import Preprocessing

DEPTHS = (2, 1, 1, 1)
SIZE = 16


def adaface_state(network, prefix):
    state = network.stem.state_dict(prefix=f"{prefix}input_layer.")
    for number, block in enumerate(network.blocks):
        state |= block.branch.state_dict(prefix=f"{prefix}body.{number}.res_layer.")
        state |= block.shortcut.state_dict(prefix=f"{prefix}body.{number}.shortcut_layer.")
    return state | network.output.state_dict(prefix=f"{prefix}output_layer.")


def arcface_state(network, prefix):
    layers = dict(zip(["conv1", "bn1", "prelu"], network.stem, strict=True))
    for place, block in zip(["1.0", "1.1", "2.0", "3.0", "4.0"], network.blocks, strict=True):
        names = ["bn1", "conv1", "bn2", "prelu", "conv2", "bn3", "downsample"]
        layers |= {
            f"layer{place}.{name}": layer for name, layer in zip(names, [*block.branch, block.shortcut], strict=True)
        }
    layers |= {"bn2": network.output[0], "fc": network.output[3], "features": network.output[4]}
    return {
        key: value
        for name, layer in layers.items()
        for key, value in layer.state_dict(prefix=f"{prefix}{name}.").items()
    }


@pytest.fixture
def network(unsettle):
    return unsettle(backbones.improved_resnet(DEPTHS, SIZE, 8))


def assert_loads(spec, network, colour, pixels):
    pixels = pixels[:, :, :SIZE, :SIZE]
    model = loading.load(spec)
    images = pixels / 127.5 - 1
    torch.testing.assert_close(
        model(pixels), network(images.flip(1) if colour == "BGR" else images), rtol=1e-4, atol=1e-4
    )
    assert model.dimension == 8
    assert all(weight.requires_grad for weight in model.parameters())


@pytest.mark.parametrize("prefix", ["", "module.", "net."])
def test_arcface_torch_is_rgb(prefix, unsettle, pixels, tmp_path):
    network = backbones.improved_resnet(DEPTHS, SIZE, 8, project_first=True)
    network.output[4] = nn.BatchNorm1d(8)
    torch.save(arcface_state(unsettle(network), prefix), tmp_path / "backbone.PTH")
    assert_loads(tmp_path, network, "RGB", pixels)


def test_adaface_is_bgr_and_needs_no_lightning(network, pixels, tmp_path, monkeypatch):
    module = types.ModuleType("pytorch_lightning.callbacks.model_checkpoint")
    module.ModelCheckpoint = type("ModelCheckpoint", (), {"__module__": module.__name__})
    state = adaface_state(network, "model.") | {"head.kernel": torch.ones(8, 3)}
    with monkeypatch.context() as patch:
        for name in ("pytorch_lightning", "pytorch_lightning.callbacks", module.__name__):
            patch.setitem(sys.modules, name, module)
        torch.save({"state_dict": state, "callbacks": {module.ModelCheckpoint: {}}}, tmp_path / "last.ckpt")
    assert_loads(tmp_path / "last.ckpt", network, "BGR", pixels)


def test_cvlface_is_rgb_unless_its_config_says_otherwise(network, pixels, tmp_path):
    torch.save(adaface_state(network, "net."), tmp_path / "model.pt")
    assert_loads(tmp_path, network, "RGB", pixels)
    (tmp_path / "model.yaml").write_text("input_size: [3, 112, 112]\ncolor_space: BGR\n")
    assert_loads(tmp_path, network, "BGR", pixels)
    (tmp_path / "model.yaml").write_text("color_space: YUV\n")
    with pytest.raises(CurationError, match="RGB or BGR"):
        loading.load(tmp_path)


def test_cvlface_in_its_hub_layout(network, pixels, tmp_path):
    save_file(adaface_state(network, "model.net."), tmp_path / "model.safetensors")
    assert_loads(tmp_path, network, "RGB", pixels)
    (tmp_path / "config.json").write_text(json.dumps({"conf": {"color_space": "BGR"}}))
    assert_loads(tmp_path, network, "BGR", pixels)


@pytest.mark.parametrize("zipped", [True, False])
def test_a_checkpoint_that_asks_for_other_objects_is_refused_unrun(zipped, tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.makedirs, (str(tmp_path / "ran"),)

    torch.save({"state_dict": MakesAFolder()}, tmp_path / "model.pt", _use_new_zipfile_serialization=zipped)
    with pytest.raises(CurationError, match=r"model\.pt asks for the Python object os\.makedirs"):
        loading.load(tmp_path)
    assert not (tmp_path / "ran").exists()


def test_another_architecture_is_never_loaded_in_part(network, tmp_path):
    state = adaface_state(network, "")
    for changed in (
        state | {"body.0.res_layer.se_block.fc1.weight": torch.ones(4, 64, 1, 1)},
        {name: tensor for name, tensor in state.items() if name != "body.1.res_layer.3.weight"},
        {"patch_embed.weight": torch.ones(3)},
        [torch.ones(3)],
    ):
        torch.save(changed, tmp_path / "model.pt")
        with pytest.raises(CurationError, match="Export it to ONNX"):
            loading.load(tmp_path)


@pytest.mark.parametrize("content", [b"", b"version https://git-lfs.github.com/spec/v1\n"])
@pytest.mark.parametrize("name", ["a.onnx", "a.pt", "a.pt2", "a.safetensors", "a.txt"])
def test_a_damaged_file_is_named(name, content, tmp_path):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(CurationError, match=name):
        loading.load(tmp_path / name)


def test_a_folder_must_leave_no_doubt(tmp_path):
    with pytest.raises(CurationError, match="absent does not exist"):
        locating.locate(tmp_path / "absent")
    with pytest.raises(CurationError, match="holds no model"):
        locating.locate(tmp_path)
    for name in ("det_10g.onnx", "w600k_r50.onnx"):
        (tmp_path / name).touch()
    with pytest.raises(CurationError, match=r"det_10g\.onnx, w600k_r50\.onnx"):
        locating.locate(tmp_path)
    with pytest.raises(CurationError, match="hf://owner/name/file"):
        locating.locate("hf://owner/name")


@pytest.mark.parametrize("name", ["face.yml", "face.YAML", "face.onnx.yaml"])
def test_a_sidecar_is_found_under_any_usual_name(name, untrained_model, tmp_path):
    (graph := onnx.load(untrained_model)).ClearField("metadata_props")
    onnx.save(graph, path := tmp_path / "face.onnx")
    before = locating.digest(path)
    (tmp_path / name).write_text("Color Space: bgr\nmean: [0, 0, 0]\nscale: '255'\n", encoding="utf-16")
    assert loading.load(path).preprocessing == Preprocessing(112, "BGR", 0, 255) and locating.digest(path) != before
    (tmp_path / "face.onnx.yml").touch()
    with pytest.raises(CurationError, match="keep one"):
        loading.load(path)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("preprocessing:\n  colour: BGR", "`preprocessing` is not known.* at the top level"),
        ("mean: 0.5\nstd: 0.5", "`std` is not known"),
        ("mean: 0.5\nscale: 0.5", "would enlarge the pixels"),
        ("mean: [123.7, 116.3, 103.5]", "`mean` must be one number"),
        ("mean: 127,5", "`mean` must be one number"),
        ("mean:", "`mean` must be one number"),
        ("input_size: [3, 112, 96]", "`input_size` must be one number"),
        ("colour: BGR\ncolor: RGB", "colour is given twice"),
        ("colour = BGR", "must have lines such as"),
        ("scale: 0", "scale positive"),
    ],
)
def test_nothing_in_a_sidecar_is_passed_over(text, cause, tmp_path):
    (tmp_path / "face.onnx").touch()
    (tmp_path / "face.yaml").write_text(text)
    with pytest.raises(CurationError, match=rf"face\.yaml: .*{cause}"):
        loading.load(tmp_path)


def test_models_come_from_the_hub_with_their_companions_and_no_telemetry(network, untrained_model, tmp_path):
    (graph := onnx.load(untrained_model)).ClearField("metadata_props")
    whole, commit = graph.SerializeToString(), "0" * 40
    onnx.save(graph, tmp_path / "face.onnx", save_as_external_data=True, location="face.onnx_data")
    served = {
        "/me/faces/resolve/main/v1/face.onnx": (tmp_path / "face.onnx").read_bytes(),
        f"/me/faces/resolve/{commit}/v1/face.onnx_data": (tmp_path / "face.onnx_data").read_bytes(),
        f"/me/faces/resolve/{commit}/v1/face.yml": b"colour: BGR",
    }
    for teacher in catalogue.TEACHERS.values():
        content = whole if teacher.file.endswith(".onnx") else save(adaface_state(network, "model.net."))
        served[f"/{teacher.repository}/resolve/{teacher.revision}/{teacher.file}"] = content
    requests = []

    class Hub(BaseHTTPRequestHandler):
        def do_HEAD(self):
            requests.append((self.path, self.headers["User-Agent"]))
            self.send_response(200 if self.path in served else 404)
            self.send_header("Content-Length", str(len(content := served.get(self.path, b""))))
            self.send_header("X-Repo-Commit", self.path.split("/")[4].replace("main", commit))
            self.send_header(*(("ETag", str(len(content))) if content else ("X-Error-Code", "EntryNotFound")))
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            self.wfile.write(served.get(self.path, b""))

    script = """
from curation.models import catalogue, loading, locating
print(*(path.name for path in locating.files(locating.locate("hf://me/faces/v1/face.onnx"))))
for spec in ("hf://me/faces/v1/face.onnx", *catalogue.TEACHERS):
    model = loading.load(locating.locate(spec))
    print(model.dimension, model.preprocessing.colour, model.preprocessing.scale)
loading.load("hf://me/faces/absent.onnx")
"""
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        environment = {
            "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
            "HOME": str(tmp_path),
            "OMP_NUM_THREADS": "1",
        }
        result = subprocess.run(
            [sys.executable, "-c", script], env=environment, capture_output=True, text=True, timeout=120
        )
        server.shutdown()
    assert result.stdout.splitlines() == [
        "face.onnx face.onnx_data face.yml",
        *("128 BGR 127.5", "128 RGB 1.0", "128 RGB 127.5", "8 RGB 127.5", "8 RGB 127.5"),
    ], result.stderr
    assert "Cannot download hf://me/faces/absent.onnx" in result.stderr
    assert all("/resolve/" in path and "torch" not in agent for path, agent in requests)
