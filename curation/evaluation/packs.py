"""InsightFace's `.bin` verification packs: a pickle of 2P encoded images and P booleans."""

import pickle
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from curation.data.images import UnreadableImage, decode
from curation.errors import CurationError
from curation.evaluation.crops import Embed, embed_all
from curation.evaluation.pairs import FOLDS
from curation.evaluation.roc import Scores
from curation.evaluation.verification import score_pairs


class _Dtype:
    """Stands in for `numpy.dtype`, which would let a pickle ask for arrays of objects."""

    def __init__(self, code: str, *_: Any) -> None:
        self.dtype = np.dtype(code)
        if self.dtype.kind not in "biuf":
            raise pickle.UnpicklingError(f"it holds arrays of {self.dtype}")

    def __setstate__(self, state: tuple) -> None:
        self.dtype = self.dtype.newbyteorder(">" if state[1] in (">", b">") else "<")


class _Array:
    """Stands in for `numpy.ndarray`, and keeps its values flat."""

    def __init__(self, *_: Any) -> None:
        self.values = np.empty(0)

    def __setstate__(self, state: tuple) -> None:
        self.values = np.frombuffer(state[4], state[2].dtype)


def _values(item: Any) -> Any:
    return item.values if isinstance(item, _Array) else item


class _Unpickler(pickle.Unpickler):
    """Imports nothing: the few names that a pack needs lead to stand-ins."""

    def find_class(self, module: str, name: str) -> Any:
        match module.replace("._core", ".core"), name:
            case ("numpy", "ndarray") | ("numpy.core.multiarray", "_reconstruct"):
                return lambda *_: _Array()
            case "numpy", "dtype":
                return lambda *arguments: _Dtype(*arguments)
            case "numpy.core.multiarray", "scalar":
                return lambda kind, data: np.frombuffer(data, kind.dtype).item()
            case "numpy.core.numeric", "_frombuffer":
                return lambda data, kind, *_: np.frombuffer(data, kind.dtype)
            case "_codecs", "encode":
                return lambda text, _: text.encode("latin-1")
        raise pickle.UnpicklingError(
            f"it asks for the Python object {module}.{name}, which could run code, and was refused"
        )


def read_pack(path: Path) -> tuple[list[bytes], np.ndarray]:
    """The 2P images, and whether each pair is genuine."""
    try:
        with path.open("rb") as file:
            encoded, flags = _Unpickler(file, encoding="bytes").load()
        images = [memoryview(_values(image)).tobytes() for image in encoded]
        same = np.array([_values(flag) for flag in _values(flags)], np.float64).ravel()
    except Exception as error:  # unpickling damaged bytes can raise nearly anything
        raise CurationError(f"Cannot read {path} as a verification pack: {error}") from error
    if len(images) != 2 * len(same) or not images or not np.isin(same, (0, 1)).all():
        raise CurationError(
            f"{path} has {len(images)} images and {len(same)} flags. A pack has two images and a boolean for each pair."
        )
    return images, same == 1


def evaluate(embed: Embed, path: Path) -> Scores:
    images, same = read_pack(path)
    distinct: dict[bytes, int] = {}
    pairs = np.array([distinct.setdefault(image, len(distinct)) for image in images]).reshape(-1, 2)

    def read(image: bytes) -> Image.Image:
        try:
            return decode(image)
        except UnreadableImage as error:
            raise CurationError(f"Cannot read image {images.index(image)} of {path}: {error}") from error

    return score_pairs(embed_all(embed, list(distinct), read), pairs, same, folds=FOLDS)
