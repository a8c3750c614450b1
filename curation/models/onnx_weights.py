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
