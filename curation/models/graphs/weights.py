"""The weights that an ONNX graph keeps in other files, as every graph above 2 GB must."""

import mmap
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Any

from curation.errors import CurationError

if TYPE_CHECKING:
    import onnx

_LOCATION = b"\x08location"  # the key, after its length, of the entry by which a tensor names its file


def _external_tensors(message: Any) -> Iterator["onnx.TensorProto"]:
    """At any depth: initializers, attributes, subgraphs and functions all hold tensors."""
    if message.DESCRIPTOR.name == "TensorProto":
        if message.data_location == message.EXTERNAL:
            yield message
        return
    for field, value in message.ListFields():
        if field.message_type:
            for part in [value] if hasattr(value, "DESCRIPTOR") else value:
                yield from _external_tensors(part)


def _entries(tensor: "onnx.TensorProto") -> dict[str, str]:
    return {entry.key: entry.value for entry in tensor.external_data}


def names(path: Path) -> list[str]:
    """The files that the graph at `path` names, relative to its folder. A graph that names none is not parsed."""
    if not path.stat().st_size:
        return []
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        if content.find(_LOCATION) < 0:
            return []
    import onnx
    from google.protobuf.message import DecodeError

    try:
        model = onnx.load(path, format="protobuf", load_external_data=False)
    except DecodeError as error:
        raise CurationError(f"Cannot read the model {path}: {error}") from error
    found = sorted({PurePosixPath(_entries(tensor).get("location", "")) for tensor in _external_tensors(model)})
    for name in found:
        if Path(name).anchor or ".." in Path(name).parts:
            raise CurationError(f"{path} keeps weights in {name}, outside its own folder, and was refused.")
    return list(map(str, found))


def load(path: Path) -> "onnx.ModelProto":
    """The graph with all its weights. onnx's own loader refuses symbolic links, which the hub's cache is made of."""
    import onnx

    model = onnx.load(path, format="protobuf", load_external_data=False)
    for tensor in _external_tensors(model) if names(path) else ():
        entries = _entries(tensor)
        with (path.parent / entries["location"]).open("rb") as file:
            file.seek(int(entries.get("offset", 0)))
            tensor.raw_data = file.read(length := int(entries.get("length", -1)))
        if len(tensor.raw_data) < length:
            raise CurationError(f"{file.name} ends before the weights that {path.name} expects in it.")
        tensor.data_location = tensor.DEFAULT
        del tensor.external_data[:]
    return model
