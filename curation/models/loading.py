"""Read a model of any kind."""

import json
from pathlib import Path
from typing import Any

from curation.errors import CurationError
from curation.models import checkpoints
from curation.models.face import FaceModel
from curation.models.locating import SUFFIXES, files, locate

_STATED_FIELDS = {"color_space": "colour", "colour": "colour", "color": "colour", "mean": "mean", "scale": "scale"}


def _stated_preprocessing(path: Path) -> dict[str, Any]:
    stated: dict[str, Any] = {}
    for file in (file for file in files(path) if file.suffix in (".json", ".yaml")):
        from ruamel.yaml import YAML, YAMLError

        try:
            content = (
                json.loads(file.read_bytes()).get("conf") if file.suffix == ".json" else YAML(typ="safe").load(file)
            )
            fields = {_STATED_FIELDS.get(str(key).lower()): value for key, value in (content or {}).items()}
            stated |= {
                name: str(value).upper() if name == "colour" else float(value) for name, value in fields.items() if name
            }
        except (OSError, ValueError, TypeError, AttributeError, YAMLError) as error:
            raise CurationError(f"Cannot read the preprocessing in {file}: {error}") from error
    return stated


def load(spec: str | Path) -> FaceModel:
    """The model, on the CPU, in float32 and in evaluation mode."""
    path = locate(spec)
    if path.suffix.lower() not in SUFFIXES:
        raise CurationError(f"{path} is not a model: its name must end in one of {', '.join(SUFFIXES)}.")
    stated = _stated_preprocessing(path)
    try:
        if path.suffix.lower() == ".onnx":
            from curation.models import onnx_file

            return onnx_file.read(path, stated).eval()
        return checkpoints.read(path, stated).eval()
    except CurationError:
        raise
    except Exception as error:  # protobuf, onnxruntime, safetensors and PyTorch each have their own for a damaged file
        raise CurationError(f"Cannot read the model {path}: {str(error).strip() or type(error).__name__}") from error
