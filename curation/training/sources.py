"""What training reads, in any order: images that stay in their shards, or frozen embeddings."""

from collections.abc import Iterator, Sequence
from pathlib import PurePosixPath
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
from curation.heads.settings import UrlSettings
from curation.models.face import square_crop
from curation.training.augment import augment
from curation.training.settings import TrainSettings

DECODED_BYTES = 1 << 30  # a set whose pixels fit in this is decoded only once
PROFILE_DEGREES = 40


Seeds = Sequence[tuple[int, ...]]


class Source(Protocol):
    def read(self, rows: np.ndarray, seeds: Seeds | None) -> tuple[Tensor, Tensor]:
        """The network's input and URL's variations for these rows, each augmented by its seed if there are seeds."""


class Embeddings:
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


def _find_images(location: str) -> Iterator[tuple[int, int]]:
    """Where each image starts and ends in a shard's file. Parquet stores an uncompressed value's bytes as they are."""
    with storage.open_read(location) as file:
        parquet = pq.ParquetFile(file)
        column = [leaf.path for leaf in parquet.schema].index("image")
        for group in range(parquet.num_row_groups):
            chunk = parquet.metadata.row_group(group).column(column)
            images = parquet.read_row_group(group, ["image"])["image"].to_pylist()
            base = chunk.dictionary_page_offset or chunk.data_page_offset
            file.seek(base)
            content, end = file.read(chunk.total_compressed_size), 0
            for image in images:
                # A dictionary holds a repeated image once, further back.
                if (start := content.find(image, end)) < 0 and (start := content.find(image)) < 0:
                    raise CurationError(f"{location} has a compressed image column: run ingest again in a new store.")
                end = start + len(image)
                yield base + start, base + end


def byte_ranges(manifest: Manifest) -> np.ndarray:
    """N x 2: the start and end of each image in its shard. Finding them reads the shard, so they are kept."""
    ranges = []
    for shard, location in zip(manifest.shards, manifest.locations, strict=True):
        saved = f"{manifest.store}/training/ranges/{PurePosixPath(shard.name).stem}-{storage.digest(shard)}.parquet"
        if not storage.exists(saved):
            start, end = np.array(list(_find_images(location)), dtype=np.int64).reshape(-1, 2).T
            schema.write_table(saved, pa.table({"start": start, "end": end}))
        ranges.append(np.stack([column.to_numpy() for column in schema.read_table(saved).columns], axis=1))
    return np.concatenate(ranges)


class ShardImages:
    """Reads single images by byte range, so the order is free whatever the size and the sorting of the shards."""

    def __init__(self, manifest: Manifest, size: int, settings: TrainSettings) -> None:
        self.size, self.augmentation = size, settings.augment
        self.attributes = attributes(manifest, settings.url)
        self.filesystem, store = storage.resolve(manifest.store)
        self.paths = [f"{store}/{shard.name}" for shard in manifest.shards]
        self.ends = np.cumsum([shard.rows for shard in manifest.shards])
        self.ranges = byte_ranges(manifest)
        self.keeps = manifest.rows * size * size * 4 <= DECODED_BYTES  # Pillow pads a pixel to 4 bytes
        self.decoded: dict[int, Image.Image] = {}

    def _images(self, rows: list[int]) -> list[Image.Image]:
        images = self.decoded if self.keeps else {}
        if missing := [row for row in rows if row not in images]:
            paths = [self.paths[shard] for shard in np.searchsorted(self.ends, missing, side="right")]
            starts, ends = self.ranges[missing].T.tolist()
            contents = self.filesystem.cat_ranges(paths, starts, ends, on_error="raise")
            images.update(zip(missing, (square_crop(decode(content), self.size) for content in contents), strict=True))
        return [images[row] for row in rows]

    def read(self, rows: np.ndarray, seeds: Seeds | None) -> tuple[Tensor, Tensor]:
        """The pixels are N x 3 x size x size, uint8, channels last."""
        pixels = np.empty((len(rows), self.size, self.size, 3), np.uint8)
        changed = np.zeros((len(rows), 2), np.float32)
        for index, image in enumerate(self._images(rows.tolist())):
            if seeds is not None:
                image, changed[index] = augment(image, self.augmentation, np.random.default_rng(seeds[index]))
            pixels[index] = np.asarray(image)
        variations = np.concatenate([changed, self.attributes[rows]], axis=1)
        return torch.from_numpy(pixels).permute(0, 3, 1, 2), torch.from_numpy(variations)
