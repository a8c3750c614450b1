"""A benchmark's images, read and embedded a block at a time."""

import logging
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TypeVar

import numpy as np
from PIL import Image

from curation.data.alignment import CROP_SIZE
from curation.data.images import UnreadableImage, decode
from curation.errors import CurationError
from curation.progress import progress

BLOCK_IMAGES = 1024
IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".webp", ".bmp")

Embed = Callable[[Sequence[Image.Image]], np.ndarray]
Item = TypeVar("Item")


def read_image(path: Path) -> Image.Image:
    try:
        return decode(path.read_bytes())
    except (OSError, UnreadableImage) as error:
        raise CurationError(f"Cannot read {path}: {error}") from error


def warn_unless_crop(path: Path) -> None:
    if (size := read_image(path).size) != (CROP_SIZE, CROP_SIZE):
        logging.getLogger(__name__).warning(
            "%s is %d x %d. Images are resized, not aligned: faces that are not aligned score far lower.", path, *size
        )


def embed_blocks(embed: Embed, items: Sequence[Item], read: Callable[[Item], Image.Image]) -> Iterator[np.ndarray]:
    """The features of `items`, in order. A score over fewer images would not be comparable, so none is skipped."""
    with progress("Embedding the benchmark", len(items)) as advance:
        for start in range(0, len(items), BLOCK_IMAGES):
            features = embed([read(item) for item in items[start : start + BLOCK_IMAGES]])
            advance(len(features))
            yield features


def embed_all(embed: Embed, items: Sequence[Item], read: Callable[[Item], Image.Image]) -> np.ndarray:
    return np.concatenate(list(embed_blocks(embed, items, read)))
