import errno

import pyarrow as pa
import pytest

from curation import CurationError, schema, storage


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    storage.write_text(path := tmp_path / "a::b [1]*.txt", "old")
    with pytest.raises(OSError, match=r"full.*a::b"), storage.atomic_write(path) as file:
        file.write(b"half")
        raise OSError(errno.ENOSPC, "the disk is full")
    assert [(file, file.read_text()) for file in tmp_path.iterdir()] == [(path, "old")]


def test_files_from_a_later_release_are_refused(tmp_path, monkeypatch):
    with monkeypatch.context() as later:
        later.setattr(schema, "FORMAT_VERSION", 2)
        schema.write_table(tmp_path / "a.parquet", pa.table({"a": [1]}))
        schema.write_json(tmp_path / "a.json", {})
    for read, name in ((schema.read_table, "a.parquet"), (schema.read_json, "a.json")):
        with pytest.raises(CurationError, match=f"{name} has format version 2"):
            read(tmp_path / name)
