"""Training from a store at a URL."""

import os
import stat
import tempfile
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
from fsspec.implementations.memory import MemoryFileSystem

from curation.heads.process_group import ProcessGroup
from curation.training import shard_files
from curation.training.settings import TrainSettings
from curation.training.shard_files import CopiedShardFiles, ShardFiles
from curation.training.sources import ShardImages, byte_ranges


@pytest.fixture
def manifest(write_shards, patterns, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    return write_shards(f"memory://{uuid.uuid4().hex}", patterns[0], 12)


@pytest.fixture
def requests(monkeypatch):
    paths, cat_file = [], MemoryFileSystem.cat_file

    def counted(self, path, *args, **kwargs):
        paths.append(path)
        return cat_file(self, path, *args, **kwargs)

    monkeypatch.setattr(MemoryFileSystem, "cat_file", counted)
    return paths


def everything(files):
    return files.pieces(np.arange(72) // 12, byte_ranges(files))


def test_each_shard_is_fetched_once_into_a_private_file_without_a_name(manifest, requests, tmp_path):
    source = ShardImages(manifest, 16, TrainSettings())
    source.read(np.arange(72), None)
    assert len(requests) == len(set(requests)) == 6
    status = os.fstat(file := source.files.file)
    assert stat.S_IMODE(status.st_mode) == 0o600 and status.st_nlink == 0 and not list(tmp_path.iterdir())
    del source
    with pytest.raises(OSError):
        os.fstat(file)


@pytest.mark.parametrize("shards", [0, 2])
def test_shards_that_the_disk_has_no_room_for_are_read_where_they_are(manifest, patterns, monkeypatch, shards):
    free = (shards + 0.5) * len(ShardFiles(manifest).whole(0)) / shard_files.DISK_SHARE
    monkeypatch.setattr(shard_files.shutil, "disk_usage", lambda folder: SimpleNamespace(free=free))
    files = CopiedShardFiles(manifest, ProcessGroup())
    assert files.copied.sum() == shards and everything(files) == patterns[0]


@pytest.mark.parametrize("machines", ["aaa", "aba"])
def test_the_workers_of_a_machine_share_one_copy(manifest, patterns, requests, tmp_path, monkeypatch, machines):
    own, barrier = threading.local(), threading.Barrier(3, timeout=30)
    monkeypatch.setattr(tempfile, "gettempdir", lambda: own.folder)
    monkeypatch.setattr(ProcessGroup, "wait", lambda self: barrier.wait())
    monkeypatch.setattr(ProcessGroup, "follow_first", lambda self, value: value.fill_(7))

    def work(rank):
        own.folder = tmp_path / machines[rank]
        own.folder.mkdir(exist_ok=True)
        return CopiedShardFiles(manifest, ProcessGroup(rank=rank, size=3))

    with ThreadPoolExecutor(3) as pool:
        copies = list(pool.map(work, range(3)))
    assert all(everything(files) == patterns[0] for files in copies)
    assert len(requests) == 6 * len(set(machines)) and not list(tmp_path.glob("*/*"))
