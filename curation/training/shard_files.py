"""The bytes of a set's shards, for reading in any order. Those at a URL are first copied to this machine."""

import os
import secrets
import shutil
import tempfile
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch

from curation import storage
from curation.data.shards import Manifest
from curation.heads.process_group import ProcessGroup

DISK_SHARE = 0.8  # of the temporary folder's free space, the most that the copy takes
DOWNLOADS = 8  # at a time, by each worker


class ShardFiles:
    """Reads the shards where they are."""

    def __init__(self, manifest: Manifest) -> None:
        self.manifest = manifest

    def whole(self, shard: int) -> bytes:
        filesystem, store = storage.resolve(self.manifest.store)
        return filesystem.cat_file(f"{store}/{self.manifest.shards[shard].name}")

    def pieces(self, shards: np.ndarray, ranges: np.ndarray) -> list[bytes]:
        """One for each shard number, with its start and end."""
        filesystem, store = storage.resolve(self.manifest.store)  # anew, as a connection does not survive a fork
        paths = [f"{store}/{self.manifest.shards[shard].name}" for shard in shards]
        return filesystem.cat_ranges(paths, *ranges.T.tolist(), on_error="raise")


class CopiedShardFiles(ShardFiles):
    """Reads them from one file for each machine, which its workers fill together. Every worker must make one.

    The file is its owner's alone, and loses its name before a face is written to it, so it goes however the job ends.
    It starts with a flag for each worker who shares it and for each shard that it holds. Shards for which the disk has
    no room are read where they are.
    """

    def __init__(self, manifest: Manifest, workers: ProcessGroup) -> None:
        super().__init__(manifest)
        filesystem, store = storage.resolve(manifest.store)
        self.sizes = np.array(filesystem.sizes([f"{store}/{shard.name}" for shard in manifest.shards]))
        self.starts = workers.size + len(self.sizes) + np.cumsum(self.sizes) - self.sizes
        sharers = self._open(workers)
        own = np.arange(len(self.sizes))[sharers.index(workers.rank) :: len(sharers)]
        room = DISK_SHARE * shutil.disk_usage(tempfile.gettempdir()).free / len(sharers)

        def copy(shard: int) -> None:
            self._write(ShardFiles.whole(self, shard), self.starts[shard])
            self._write(b"\1", workers.size + shard)

        with ThreadPoolExecutor(DOWNLOADS) as pool:
            list(pool.map(copy, own[np.cumsum(self.sizes[own]) <= room]))
        workers.wait()
        self.copied = self._flags(len(self.sizes), workers.size)

    def _open(self, workers: ProcessGroup) -> list[int]:
        """Gives the ranks of the workers who have opened the same file."""
        workers.follow_first(number := torch.tensor(secrets.randbits(63), device=workers.device))
        path = Path(tempfile.gettempdir(), f"curation-shards-{int(number):x}")
        self.file = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
        weakref.finalize(self, os.close, self.file)
        try:
            self._write(b"\1", workers.rank)
            workers.wait()
        finally:
            path.unlink(missing_ok=True)
        return np.flatnonzero(self._flags(workers.size, 0)).tolist()

    def _write(self, content: bytes, start: int) -> None:
        written = 0
        while written < len(content):
            written += os.pwrite(self.file, memoryview(content)[written:], start + written)

    def _flags(self, count: int, start: int) -> np.ndarray:
        return np.frombuffer(os.pread(self.file, count, start).ljust(count, b"\0"), bool)

    def whole(self, shard: int) -> bytes:
        if not self.copied[shard]:
            return super().whole(shard)
        return os.pread(self.file, self.sizes[shard], self.starts[shard])

    def pieces(self, shards: np.ndarray, ranges: np.ndarray) -> list[bytes]:
        here = self.copied[shards]
        others = iter([] if here.all() else super().pieces(shards[~here], ranges[~here]))
        return [
            os.pread(self.file, end - start, start) if copied else next(others)
            for copied, (start, end) in zip(here, (ranges + self.starts[shards, None]).tolist(), strict=True)
        ]


def open_shards(manifest: Manifest, workers: ProcessGroup) -> ShardFiles:
    """Every worker must call this."""
    return CopiedShardFiles(manifest, workers) if "://" in manifest.store else ShardFiles(manifest)
