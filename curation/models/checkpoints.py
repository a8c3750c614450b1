"""Read the IR networks of arcface_torch, AdaFace and CVLface. No code in a file is ever run."""

import math
import pickle
import re
from collections import Counter
from pathlib import Path
from typing import Any

import torch
from torch import nn

from curation.errors import CurationError
from curation.models import backbones
from curation.models.face import FaceModel, Preprocessing

State = dict[str, torch.Tensor]

# The publishers' layers, in the order of the same layers in `backbones.improved_resnet`.
_ARCFACE_NAMES = {
    **{name: f"stem.{index}" for index, name in enumerate(["conv1", "bn1", "prelu"])},
    **{"bn2": "output.0", "fc": "output.3", "features": "output.4"},
}
_ARCFACE_BRANCH = ["bn1", "conv1", "bn2", "prelu", "conv2", "bn3"]
_ADAFACE_NAMES = {
    "input_layer": "stem",
    "body": "blocks",
    "res_layer": "branch",
    "shortcut_layer": "shortcut",
    "output_layer": "output",
}
_FIRST_BLOCK = re.compile(r"(.*?)(layer1\.0\.conv1|body\.0\.res_layer\.1)\.weight")


class _Inert:
    """Stands in for the callback class that Lightning, before 1.5, used as a dictionary key."""


def _read_state(path: Path) -> State:
    if path.suffix.lower() == ".safetensors":
        from safetensors.torch import load_file

        return load_file(path)
    try:
        with torch.serialization.safe_globals(
            [(_Inert, "pytorch_lightning.callbacks.model_checkpoint.ModelCheckpoint")]
        ):
            content = torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        if asked := re.search(r"GLOBAL (\S+)", str(error)):
            raise CurationError(
                f"{path} asks for the Python object {asked[1]}, which could run code, and was refused. "
                "If you trust it, save its state_dict alone."
            ) from error
        raise CurationError(f"{path} is not a checkpoint of plain tensors.") from error
    if not isinstance(content, dict):
        return {}
    return next((content[key] for key in ("state_dict", "state_dict_backbone") if key in content), content)


def _from_arcface(state: State) -> State:
    blocks = sorted({(name.split(".")[0], int(name.split(".")[1])) for name in state if name.startswith("layer")})
    layers = dict(_ARCFACE_NAMES)
    for number, (stage, index) in enumerate(blocks):
        for position, name in enumerate(_ARCFACE_BRANCH):
            layers[f"{stage}.{index}.{name}"] = f"blocks.{number}.branch.{position}"
        for position in range(2):
            layers[f"{stage}.{index}.downsample.{position}"] = f"blocks.{number}.shortcut.{position}"
    parts = ((*name.rpartition("."), tensor) for name, tensor in state.items())
    return {layers.get(layer, layer) + dot + field: tensor for layer, dot, field, tensor in parts}


def _from_adaface(state: State) -> State:
    return {
        ".".join(_ADAFACE_NAMES.get(part, part) for part in name.split(".")): tensor for name, tensor in state.items()
    }


def _network(state: State, path: Path) -> tuple[nn.Module, int, int]:
    """The network that holds `state`, with its input size and dimension, which the weights' shapes give."""
    widths = Counter(
        len(tensor) for name, tensor in state.items() if re.fullmatch(r"blocks\.\d+\.branch\.1\.weight", name)
    )
    if widths.keys() != set(backbones.IR_WIDTHS) or "output.3.weight" not in state:
        raise CurationError(f"{path} is not an IR-18, 34, 50 or 100 network. Export it to ONNX.")
    dimension, inputs = state["output.3.weight"].shape
    size = math.isqrt(inputs // backbones.IR_WIDTHS[-1]) * backbones.MIN_SIZE
    depths = [widths[width] for width in backbones.IR_WIDTHS]
    with torch.device("meta"):
        network = backbones.improved_resnet(depths, size, dimension, "blocks.0.shortcut.0.weight" in state)
        network.set_submodule("output.4", nn.BatchNorm1d(dimension, affine="output.4.weight" in state))
    counters = {name: torch.tensor(0) for name in network.state_dict() if name.endswith("num_batches_tracked")}
    state = {name: tensor for name, tensor in state.items() if not name.startswith("head.")} | counters
    if differing := sorted(state.keys() ^ network.state_dict().keys()):
        raise CurationError(
            f"{path} differs from an IR network in {len(differing)} weights, such as {differing[0]}. Export it to ONNX."
        )
    network.load_state_dict(state, assign=True)
    return network.float(), size, dimension


def read(path: Path, stated: dict[str, Any]) -> FaceModel:
    """`stated` holds fields of `Preprocessing`, which replace those of the checkpoint's family."""
    state = _read_state(path)
    first = next(filter(None, (_FIRST_BLOCK.fullmatch(str(name)) for name in state)), None)
    if first is None:
        raise CurationError(f"{path} holds no IR network of arcface_torch, AdaFace or CVLface. Export it to ONNX.")
    prefix, arcface = first[1], first[2].startswith("layer")
    state = {name.removeprefix(prefix): tensor for name, tensor in state.items() if name.startswith(prefix)}
    network, size, dimension = _network(_from_arcface(state) if arcface else _from_adaface(state), path)
    cvlface = "net" in prefix.split(".")
    fields = {"colour": "RGB" if arcface or cvlface else "BGR", **stated, "size": size}
    return FaceModel(network, Preprocessing(**fields), dimension)
