"""Find a model from what the user typed, and read it."""

import json
import os
from contextlib import suppress
from pathlib import Path, PurePath, PurePosixPath
from typing import Any

from curation import storage
from curation.errors import CurationError
from curation.models import checkpoints
from curation.models.face import FaceModel

HUB = "hf://"
SUFFIXES = (".onnx", ".safetensors", ".pt", ".pth", ".ckpt", ".bin")
_STATED_FIELDS = {"color_space": "colour", "colour": "colour", "color": "colour", "mean": "mean", "scale": "scale"}


def _companions(path: PurePath) -> list[str]:
    """The names of the files that may go with a model: an ONNX graph's weights or CVLface's hub config, then YAML."""
    return [f"{path.name}.data" if path.suffix.lower() == ".onnx" else "config.json", f"{path.stem}.yaml"]


def _download(spec: str) -> Path:
    parts = spec.removeprefix(HUB).split("/", 2)
    if len(parts) < 3 or not all(parts):
        raise CurationError(f"{spec}: a model on the hub is written hf://owner/name/file.")
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"  # read on import
    from huggingface_hub import errors, hf_hub_download

    name, _, revision = parts[1].partition("@")
    repository, file = f"{parts[0]}/{name}", PurePosixPath(parts[2])
    try:
        path = Path(hf_hub_download(repository, str(file), revision=revision or None))
        for companion in _companions(file):
            with suppress(errors.EntryNotFoundError):
                hf_hub_download(repository, str(file.with_name(companion)), revision=revision or None)
    except Exception as error:  # the client's own errors, and its HTTP library's
        raise CurationError(f"Cannot download {spec}: {' '.join(str(error).split())}") from error
    return path


def _choose(folder: Path) -> Path:
    files = sorted(path for path in folder.iterdir() if path.suffix.lower() in SUFFIXES and path.name[0] != ".")
    preferred = [path for suffix in SUFFIXES for path in files if path.name == f"model{suffix}"]
    if preferred or len(files) == 1:
        return (preferred or files)[0]
    if files:
        raise CurationError(f"{folder} holds several models: name one of {', '.join(path.name for path in files)}.")
    raise CurationError(f"{folder} holds no model: no file ends in {', '.join(SUFFIXES)}.")


def locate(spec: str | Path) -> Path:
    """The local file for a file, a folder or `hf://owner/name[@revision]/file`, downloaded if need be."""
    if str(spec).startswith(HUB):
        return _download(str(spec))
    path = Path(spec).expanduser()
    if not path.exists():
        raise CurationError(f"There is no model at {spec}: give a file, a folder or hf://owner/name/file.")
    return _choose(path) if path.is_dir() else path


def files(path: Path) -> list[Path]:
    """The files that say what the model at `path` computes: itself, then its companions."""
    return [path, *(file for name in _companions(path) if (file := path.with_name(name)).is_file())]


def digest(path: Path) -> str:
    """Differs whenever what the model computes does."""
    return storage.digest(*map(storage.file_digest, files(path)))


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
