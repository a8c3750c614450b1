"""Run what `torch.export.save` wrote, from its JSON graph and its raw tensors alone.

`torch.export.load` unpickles freely, evaluates strings from the file as Python, and loads any compiled library in it.
Here nothing but PyTorch's own operators is called, on whichever device holds the images.
"""

import io
import json
import operator
import re
import zipfile
from typing import Any

import torch
from torch import nn

FILE_OPERATORS = ("save", "from_file")  # those of PyTorch's operators that touch the disk
SCHEMA_MAJOR = 8  # as PyTorch 2.9 to 2.13 write it
_DTYPES = dict(enumerate([torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64], 1))
_DTYPES |= {6: torch.float16, 7: torch.float32, 8: torch.float64, 12: torch.bool, 13: torch.bfloat16}
_MEMORY_FORMATS = {1: torch.contiguous_format, 2: torch.channels_last, 4: torch.preserve_format}
_ON_LENGTHS = ("add", "sub", "mul", "floordiv", "truediv", "mod", "neg", "eq", "ne", "lt", "le", "gt", "ge", "getitem")
# Blocks under `autocast` or `no_grad`: their settings, then the block, then its inputs.
_BLOCKS = ("torch.ops.higher_order.wrap_with_autocast", "torch.ops.higher_order.wrap_with_set_grad_enabled")

Json = dict[str, Any]


def _only(choice: Json) -> tuple[str, Any]:
    (item,) = choice.items()
    return item


def _function(target: str) -> Any:
    if (name := target.removeprefix("_operator.")) in _ON_LENGTHS:
        return getattr(operator, name)
    match = re.fullmatch(r"torch\.ops\.aten\.(\w+)\.([A-Za-z]\w*)", target)
    if not match or match[1] in FILE_OPERATORS or match[2] not in getattr(torch.ops.aten, match[1]).overloads():
        raise ValueError(f"it calls {target}, which is not one of PyTorch's operators on tensors")
    return getattr(getattr(torch.ops.aten, match[1]), match[2])


def _value(argument: Json, values: Json, device: torch.device) -> Any:
    kind, content = _only(argument)
    match kind:
        case "as_none":
            return None
        case "as_tensor":
            return values[content["name"]]
        case "as_name":
            return values[content]
        case "as_tensors":
            return [values[tensor["name"]] for tensor in content]
        case "as_sym_int" | "as_sym_float" | "as_sym_bool" | "as_optional_tensor":
            return _value(content, values, device)
        case "as_sym_ints" | "as_sym_floats" | "as_sym_bools" | "as_optional_tensors":
            return [_value(part, values, device) for part in content]
        case "as_float":
            return float(content)  # infinities are written as words
        case "as_scalar_type":  # the back end chooses the precision of floats
            return torch.float32 if _DTYPES[content].is_floating_point else _DTYPES[content]
        case "as_memory_format":
            return _MEMORY_FORMATS[content]
        case "as_layout":
            return torch.strided
        case "as_device":
            return device
    return content


def _bind(argument: Json, result: Any, values: Json) -> None:
    kind, content = _only(argument)
    if kind == "as_tensors":
        values.update(zip((tensor["name"] for tensor in content), result, strict=True))
    elif isinstance(content, dict):
        values[content.get("name") or content["as_name"]] = result


def _run(graph: Json, inputs: list[Any], device: torch.device) -> list[Any]:
    values: Json = {}
    for argument, value in zip(graph["inputs"], inputs, strict=True):
        _bind(argument, value, values)
    for node in graph["nodes"]:
        if not (outputs := node["outputs"]) or node["target"].startswith("torch.ops.aten._assert"):
            continue  # a check of the shapes or types that it was traced with
        given = [(entry, _value(entry["arg"], values, device)) for entry in node["inputs"]]
        if node["target"] in _BLOCKS:
            place = next(place for place, (entry, _) in enumerate(given) if "as_graph" in entry["arg"])
            results = _run(given[place][1]["graph"], [value for _, value in given[place + 1 :]], device)
            results = results if len(outputs) == len(results) and "as_tensors" not in outputs[0] else [results]
        else:
            named = {entry["name"]: value for entry, value in given if entry["kind"] == 2}
            result = _function(node["target"])(*(value for entry, value in given if entry["kind"] != 2), **named)
            results = result if len(outputs) > 1 else [result]
        for argument, result in zip(outputs, results, strict=True):
            _bind(argument, result, values)
    return [_value(argument, values, device) for argument in graph["outputs"]]


def _tensors(archive: zipfile.ZipFile, folder: str, index: str) -> dict[str, torch.Tensor]:
    tensors = {}
    for name, entry in json.loads(archive.read(f"{folder}/{index}"))["config"].items():
        if entry["use_pickle"]:
            raise ValueError(f"it holds {name} as a pickle, which could run code, and was refused")
        meta, content = entry["tensor_meta"], bytearray(archive.read(f"{folder}/{entry['path_name']}"))
        sizes, strides = ([length["as_int"] for length in meta[key]] for key in ("sizes", "strides"))
        flat = torch.frombuffer(content or bytearray(8), dtype=_DTYPES[meta["dtype"]])
        tensors[name] = flat.as_strided(sizes, strides, meta["storage_offset"]["as_int"])
    return tensors


class Exported(nn.Module):
    """Gives the program's first output. `batch` and `size` are what it was fixed to, or None where they are free."""

    opaque = True  # to `torch.fx`

    def __init__(self, content: bytes) -> None:
        super().__init__()
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            root = archive.namelist()[0].partition("/")[0]
            if f"{root}/data/weights/model_weights_config.json" not in archive.namelist():
                raise ValueError("it is not what torch.export.save writes in PyTorch 2.9 or later")
            program = json.loads(archive.read(f"{root}/models/model.json"))
            if program["schema_version"]["major"] != SCHEMA_MAJOR:
                raise ValueError("it is from a version of torch.export that is not read here. Export it to ONNX")
            stored = _tensors(archive, f"{root}/data/weights", "model_weights_config.json")
            stored |= _tensors(archive, f"{root}/data/constants", "model_constants_config.json")
        self.graph, signature = program["graph_module"]["graph"], program["graph_module"]["signature"]
        self.output = [_only(spec)[0] for spec in signature["output_specs"]].index("user_output")
        shapes = []
        for place, (kind, spec) in enumerate(map(_only, signature["input_specs"])):
            if kind == "user_input":
                shapes.append(self.graph["tensor_values"][spec["arg"]["as_tensor"]["name"]]["sizes"])
            elif kind != "constant_input":
                self.register_buffer(f"input{place}", stored[spec[f"{kind}_name"]])
        if len(shapes) != 1 or len(shapes[0]) != 4:
            raise ValueError("a face recognition model takes one input, of N x 3 x 112 x 112 or another square")
        self.batch, _, self.size, _ = (length.get("as_int") for length in shapes[0])

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        inputs = [getattr(self, f"input{place}", images) for place in range(len(self.graph["inputs"]))]
        return _run(self.graph, inputs, images.device)[self.output]
