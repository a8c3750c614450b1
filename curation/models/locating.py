"""Find a model's files from what the user typed."""

import os
from contextlib import suppress
from pathlib import Path, PurePath, PurePosixPath

from curation import storage
from curation.errors import CurationError
from curation.models import onnx_weights

HUB = "hf://"
SUFFIXES = (".onnx", ".safetensors", ".pt", ".pth", ".ckpt", ".bin")


def _companions(path: PurePath) -> list[str]:
    """The names of the files that may go with a model: an ONNX graph's weights or CVLface's hub config, then YAML."""
    return [f"{path.name}.data" if path.suffix.lower() == ".onnx" else "config.json", f"{path.stem}.yaml"]


def _weights(path: Path) -> list[str]:
    """The names of the files that the model at `path` cannot do without."""
    return onnx_weights.names(path) if path.suffix.lower() == ".onnx" else []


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
    """The files that say what the model at `path` computes: itself, its external weights, then its companions."""
    weights = [path.parent / name for name in _weights(path)]
    for file in weights:
        if not file.is_file():
            raise CurationError(f"{path} keeps its weights in {file}, which is missing.")
    companions = [file for name in _companions(path) if (file := path.with_name(name)).is_file()]
    return list(dict.fromkeys([path, *weights, *companions]))


def digest(path: Path) -> str:
    """Differs whenever what the model computes does."""
    return storage.digest(*map(storage.file_digest, files(path)))
