"""Read a model of any kind."""

from pathlib import Path

from curation.errors import CurationError
from curation.models import catalogue, checkpoints, locating, programs, sidecars
from curation.models.face import FaceModel
from curation.models.frozen import Frozen


def load(spec: str | Path) -> FaceModel:
    """The model, on the CPU, in float32 and in evaluation mode."""
    path = locating.locate(spec)
    if path.suffix.lower() not in locating.SUFFIXES:
        raise CurationError(f"{path} is not a model: its name must end in one of {', '.join(locating.SUFFIXES)}.")
    stated = catalogue.preprocessing(path)
    for file in locating.sidecars(path):
        stated = stated | sidecars.read(file)
    try:
        if path.suffix.lower() == ".onnx":
            from curation.models.graphs import reading

            return reading.read(path, stated).eval()
        return (programs if programs.is_program(path) else checkpoints).read(path, stated).eval()
    except CurationError:
        raise
    except Exception as error:  # protobuf, safetensors, zipfile and PyTorch each have their own for a damaged file
        raise CurationError(f"Cannot read the model {path}: {str(error).strip() or type(error).__name__}") from error


def load_trainable(spec: str | Path) -> FaceModel:
    """The same, as layers whose weights can be trained."""
    model = load(spec)
    if isinstance(model.network, Frozen):
        try:
            model.network = model.network.trainable()
        except ValueError as reason:
            raise CurationError(f"{spec} cannot be trained: {reason}.") from reason
    return model.requires_grad_()
