"""Find a model's files from what the user typed."""

import os
from contextlib import suppress
from functools import partial
from pathlib import Path, PurePath, PurePosixPath

from curation import storage
from curation.errors import CurationError
from curation.models import catalogue
from curation.models.graphs import weights

HUB = "hf://"
SUFFIXES = (".onnx", ".safetensors", ".pt", ".pt2", ".pth", ".ckpt", ".bin", ".ts", ".jit", ".torchscript")


def _is_onnx(path: PurePath) -> bool:
    return path.suffix.lower() == ".onnx"


def _sidecar_names(path: PurePath) -> list[str]:
    """CVLface's hub config, then the YAML file, which wins."""
    yaml = [f"{stem}{suffix}" for stem in (path.stem, path.name) for suffix in (".yaml", ".yml")]
    return yaml if _is_onnx(path) else ["config.json", *yaml]


def _weights(path: Path) -> list[str]:
    """The names of the files that the model at `path` cannot do without."""
    return weights.names(path) if _is_onnx(path) else []


def _address(spec: str) -> tuple[str, str | None, PurePosixPath]:
    """The repository, the revision and the file."""
    parts = spec.removeprefix(HUB).split("/", 2)
    if len(parts) < 3 or not all(parts):
        raise CurationError(f"{spec}: a model on the hub is written hf://owner/name/file.")
    name, _, revision = parts[1].partition("@")
    return f"{parts[0]}/{name}", revision or None, PurePosixPath(parts[2])


def _download(spec: str) -> Path:
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"  # read on import
    from huggingface_hub import errors, hf_hub_download

    repository, revision, file = _address(spec)
    try:
        path = Path(hf_hub_download(repository, str(file), revision=revision))
        # The rest comes from the same commit, which names the snapshot's folder, and is asked for only once.
        fetch = partial(hf_hub_download, repository, revision=path.parents[len(file.parts) - 1].name)
        for other in _weights(path):
            fetch(str(file.parent / other))
        for other in _sidecar_names(file):
            with suppress(errors.EntryNotFoundError):
                fetch(str(file.with_name(other)))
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


def is_remote(spec: str | Path) -> bool:
    """Whether `spec` is a teacher's name or a hub address, and not a path."""
    return str(spec).startswith(HUB) or catalogue.named(spec) is not None


def at_hand(spec: str) -> Path | None:
    """The file, if it is local or has been downloaded before. The hub is not asked."""
    if not spec.startswith(HUB):
        return locate(spec) if Path(spec).expanduser().exists() else None
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"  # read on import
    from huggingface_hub import try_to_load_from_cache

    repository, revision, file = _address(spec)
    return (
        Path(path)
        if isinstance(path := try_to_load_from_cache(repository, str(file), revision=revision), str)
        else None
    )


def locate(spec: str | Path) -> Path:
    """The local file for a name, a file, a folder or `hf://owner/name[@revision]/file`, downloaded if need be."""
    if is_remote(spec):
        return _download(teacher.address if (teacher := catalogue.named(spec)) else str(spec))
    path = Path(spec).expanduser()
    if not path.exists():
        raise CurationError(
            f"{spec} does not exist. A model is a file, a folder, hf://owner/name/file, "
            f"or one of {', '.join(catalogue.TEACHERS)}."
        )
    return _choose(path) if path.is_dir() else path


def sidecars(path: Path) -> list[Path]:
    """The files beside a model that state its preprocessing, in any case of letters."""
    wanted = [name.lower() for name in _sidecar_names(path)]
    found = [file for file in path.parent.iterdir() if file.name.lower() in wanted and file.is_file()]
    if len(yaml := sorted(file.name for file in found if file.name.lower() != "config.json")) > 1:
        raise CurationError(f"{path} has both {yaml[0]} and {yaml[1]} beside it: keep one.")
    return sorted(found, key=lambda file: wanted.index(file.name.lower()))


def files(path: Path) -> list[Path]:
    """The files that say what the model at `path` computes: itself, its external weights, then its sidecars."""
    external = [path.parent / name for name in _weights(path)]
    for file in external:
        if not file.is_file():
            raise CurationError(f"{path} keeps its weights in {file}, which is missing.")
    if _is_onnx(path) and (usual := Path(f"{path}.data")).is_file() and usual not in external:
        external.append(usual)  # stored digests cover it, whether or not the graph names it
    return [path, *external, *sidecars(path)]


def digest(path: Path) -> str:
    """Differs whenever what the model computes does."""
    return storage.digest(*map(storage.file_digest, files(path)))
