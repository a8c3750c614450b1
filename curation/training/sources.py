"""What training reads, in any order: images that stay in their shards, or frozen embeddings."""

from collections.abc import Iterator, Sequence
from pathlib import PurePosixPath
from typing import Protocol

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch
from PIL import Image

from curation import schema, storage
from curation.data.images import decode
from curation.data.shards import Manifest
from curation.errors import CurationError
from curation.training.augment import augment

DECODED_BYTES = 1 << 30  # a set whose pixels fit in this is decoded only once


class Source(Protocol):
    def read(self, rows: np.ndarray, seeds: Sequence[tuple[int, ...]] | None) -> torch.Tensor:
        """The network's input for these rows, each augmented by its own seed, or with no seeds not at all."""


class Embeddings:
    def __init__(self, vectors: np.ndarray) -> None:
        self.vectors = vectors

    def read(self, rows: np.ndarray, seeds: Sequence[tuple[int, ...]] | None) -> torch.Tensor:
        return torch.from_numpy(self.vectors[rows].astype(np.float32))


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

    def __init__(self, manifest: Manifest, size: int, augmentation: str) -> None:
        self.size, self.augmentation = size, augmentation
        self.filesystem, store = storage.resolve(manifest.store)
        self.paths = [f"{store}/{shard.name}" for shard in manifest.shards]
        self.ends = np.cumsum([shard.rows for shard in manifest.shards])
        self.ranges = byte_ranges(manifest)
        self.keeps = manifest.rows * size * size * 4 <= DECODED_BYTES  # Pillow pads a pixel to 4 bytes
        self.decoded: dict[int, Image.Image] = {}

    def _shrink(self, image: Image.Image) -> Image.Image:
        if image.width != image.height:
            raise CurationError(f"Training needs square, aligned crops, and one is {image.width} x {image.height}.")
        if image.width % self.size == 0:  # the box filter of the exported model
            return image.reduce(image.width // self.size)
        return image.resize((self.size, self.size), Image.Resampling.BILINEAR)

    def _images(self, rows: list[int]) -> list[Image.Image]:
        images = self.decoded if self.keeps else {}
        if missing := [row for row in rows if row not in images]:
            paths = [self.paths[shard] for shard in np.searchsorted(self.ends, missing, side="right")]
            starts, ends = self.ranges[missing].T.tolist()
            contents = self.filesystem.cat_ranges(paths, starts, ends, on_error="raise")
            images.update(zip(missing, (self._shrink(decode(content)) for content in contents), strict=True))
        return [images[row] for row in rows]

    def read(self, rows: np.ndarray, seeds: Sequence[tuple[int, ...]] | None) -> torch.Tensor:
        """N x 3 x size x size, uint8, channels last."""
        pixels = np.empty((len(rows), self.size, self.size, 3), np.uint8)
        for index, image in enumerate(self._images(rows.tolist())):
            pixels[index] = (
                image if seeds is None else augment(image, self.augmentation, np.random.default_rng(seeds[index]))
            )
        return torch.from_numpy(pixels).permute(0, 3, 1, 2)
