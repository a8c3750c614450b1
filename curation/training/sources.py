"""What training reads, in any order: images that stay in their shards, or frozen embeddings."""

import mmap
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain
from typing import Protocol

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch
from PIL import Image
from torch import Tensor

from curation import schema, storage
from curation.data.images import decode
from curation.data.shards import Manifest
from curation.errors import CurationError
from curation.heads.process_group import ProcessGroup
from curation.heads.settings import UrlSettings
from curation.models.face import square_crop
from curation.training.augment import augment
from curation.training.settings import TrainSettings
from curation.training.shard_files import ShardFiles, open_shards

DECODED_BYTES = 1 << 30  # a set whose pixels fit in this is decoded only once
PROFILE_DEGREES = 40


Seeds = Sequence[tuple[int, ...]]


class Source(Protocol):
    decoded_bytes: int  # of each input; 0 if they need no decoding

    def read(self, rows: np.ndarray, seeds: Seeds | None) -> tuple[Tensor, Tensor]:
        """The network's input and URL's variations for these rows, each augmented by its seed if there are seeds."""


class Embeddings:
    decoded_bytes = 0

    def __init__(self, vectors: np.ndarray) -> None:
        self.vectors = vectors

    def read(self, rows: np.ndarray, seeds: Seeds | None) -> tuple[Tensor, Tensor]:
        return torch.from_numpy(self.vectors[rows].astype(np.float32)), torch.empty(len(rows), 0)


def attributes(manifest: Manifest, settings: UrlSettings) -> np.ndarray:
    """N x URL's columns, as 1, 0, or NaN where the input has no value."""
    values = np.empty((manifest.rows, len(settings.columns)), np.float32)
    for index, name in enumerate(settings.columns):
        try:
            pieces = [table[name].cast(pa.float32(), safe=False).to_numpy() for table in manifest.tables([name])]
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
            raise CurationError(f"The column {name} must hold numbers or booleans: {error}") from error
        column = np.concatenate(pieces)
        if name == settings.yaw_column:
            column = np.where(np.isnan(column), np.nan, np.abs(column) >= PROFILE_DEGREES)
        elif not np.isin(column[~np.isnan(column)], (0, 1)).all():
            raise CurationError(f"The column {name} is in url.attribute_columns, so it must hold only 1 and 0.")
        values[:, index] = column
    return values


def _find_images(content: bytes, location: str) -> Iterator[tuple[int, int]]:
    """Where each image starts and ends in a shard's file. Parquet stores an uncompressed value's bytes as they are."""
    parquet = pq.ParquetFile(pa.BufferReader(content))
    column = [leaf.path for leaf in parquet.schema].index("image")
    for group in range(parquet.num_row_groups):
        chunk = parquet.metadata.row_group(group).column(column)
        first = end = chunk.dictionary_page_offset or chunk.data_page_offset
        last = first + chunk.total_compressed_size
        for image in parquet.read_row_group(group, ["image"])["image"].to_pylist():
            # A dictionary holds a repeated image once, further back.
            if (start := content.find(image, end, last)) < 0 and (start := content.find(image, first, last)) < 0:
                raise CurationError(f"{location} has a compressed image column: run ingest again in a new store.")
            end = start + len(image)
            yield start, end


def byte_ranges(files: ShardFiles, store: str | None = None) -> np.ndarray:
    """N x 2: the start and end of each image in its shard. Finding them reads the shards, so they are kept."""
    manifest = files.manifest
    saved = f"{store or manifest.store}/training/ranges/{storage.digest(manifest.shards)}.parquet"
    if schema.rows_in(saved) is not None:
        return np.stack([column.to_numpy() for column in schema.read_table(saved).columns], axis=1)
    found = (_find_images(files.whole(shard), location) for shard, location in enumerate(manifest.locations))
    ranges = np.fromiter(chain.from_iterable(found), (np.int64, 2))
    with suppress(OSError):  # a store that may only be read
        schema.write_table(saved, pa.table({"start": ranges[:, 0], "end": ranges[:, 1]}))
    return ranges


class _Decoded:
    """A small set's pixels, in memory that is shared with the processes that are forked to read them."""

    def __init__(self, rows: int, size: int) -> None:
        self.pixels = np.frombuffer(mmap.mmap(-1, rows * size * size * 3), np.uint8).reshape(rows, size, size, 3)
        self.known = np.frombuffer(mmap.mmap(-1, rows), bool)


class ShardImages:
    """Reads single images by byte range, so the order is free whatever the size and the sorting of the shards."""

    def __init__(
        self, manifest: Manifest, size: int, settings: TrainSettings, workers: ProcessGroup | None = None
    ) -> None:
        self.size, self.augmentation, self.decoded_bytes = size, settings.augment, size * size * 3
        self.attributes = attributes(manifest, settings.url)
        self.files = open_shards(manifest, workers or ProcessGroup())
        self.ends = np.cumsum([shard.rows for shard in manifest.shards])
        self.ranges = byte_ranges(self.files)
        self.decoded = _Decoded(manifest.rows, size) if manifest.rows * self.decoded_bytes <= DECODED_BYTES else None

    def _decode(self, rows: np.ndarray) -> Iterator[Image.Image]:
        contents = self.files.pieces(np.searchsorted(self.ends, rows, side="right"), self.ranges[rows])
        return (square_crop(decode(content), self.size) for content in contents)

    def _images(self, rows: np.ndarray) -> Iterator[Image.Image]:
        if self.decoded is None:
            return self._decode(rows)
        missing = rows[~self.decoded.known[rows]]
        for row, image in zip(missing, self._decode(missing), strict=True):
            self.decoded.pixels[row], self.decoded.known[row] = np.asarray(image), True
        return map(Image.fromarray, self.decoded.pixels[rows])

    def read(self, rows: np.ndarray, seeds: Seeds | None) -> tuple[Tensor, Tensor]:
        """The pixels are N x 3 x size x size, uint8, channels last."""
        pixels = np.empty((len(rows), self.size, self.size, 3), np.uint8)
        changed = np.zeros((len(rows), 2), np.float32)
        for index, image in enumerate(self._images(rows)):
            if seeds is not None:
                image, changed[index] = augment(image, self.augmentation, np.random.default_rng(seeds[index]))
            pixels[index] = np.asarray(image)
        variations = np.concatenate([changed, self.attributes[rows]], axis=1)
        return torch.from_numpy(pixels).permute(0, 3, 1, 2), torch.from_numpy(variations)
