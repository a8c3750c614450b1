import io
from dataclasses import dataclass

import numpy as np
import pytest
from PIL import Image

from curation import schema
from curation.config import validate
from curation.data.shards import with_lists
from curation.runs.run import Run
from curation.stages import ingest


def _picture(seed, size=(112, 112), format="JPEG"):
    blocks = np.random.default_rng(seed).integers(0, 256, (4, 4, 3), np.uint8)
    encoded = io.BytesIO()
    Image.fromarray(blocks).resize(size).save(encoded, format)
    return encoded.getvalue()


@pytest.fixture(scope="session")
def picture():
    """Encoded images, one for each seed."""
    return _picture


@pytest.fixture(scope="session")
def faces():
    """(path, label, bytes) for 3 people with 4 images each."""
    return [(f"{n // 4}/{n:02}.jpg", str(n // 4), _picture(n)) for n in range(12)]


@pytest.fixture(scope="session")
def plant():
    def write(folder, files):
        for name, content in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content)
        return folder

    return write


@dataclass
class Ingested:
    run: Run
    rows: list
    rejects: list

    @property
    def labels(self):
        return {row["key"]: row["label"] for row in self.rows}

    @property
    def reasons(self):
        return {row["key"]: row["reason"] for row in self.rejects}

    @property
    def pairs(self):
        return [(row["label"], row["image"]) for row in self.rows]


@pytest.fixture(scope="session")
def read(tmp_path_factory):
    """Run the ingest stage, offline, and check that every record is accounted for under a key of its own."""

    def run_stage(*sources, out=None, store=None, **settings):
        content = {
            "sources": [str(source) for source in sources],
            "ingest": {"detector": "absent.onnx", "shard_rows": 5, "labels": "unchecked", **settings},
            "runtime": {"store": store and str(store)},
        }
        run = Run(validate(content), out or tmp_path_factory.mktemp("run"))
        ingest.run(run)
        rows = [row for table in ingest.manifest(run).tables(None) for row in with_lists(table).to_pylist()]
        rejects = schema.read_table(run.rejects).to_pylist()
        counts = ingest.counts(run).values()
        assert sum(count["records"] - count["metadata"] for count in counts) == len(rows) + len(rejects)
        assert len({(row["source"], row["key"]) for row in rows + rejects}) == len(rows) + len(rejects)
        assert all(row["reason"] and row["detail"] for row in rejects)
        return Ingested(run, rows, rejects)

    return run_stage


@pytest.fixture(scope="session")
def damage():
    """Apply (position from 0 to 1, bytes removed, bytes put there) edits."""

    def edited(data, edits):
        for where, removed, added in edits:
            at = int(where * len(data))
            data = data[:at] + added + data[at + removed :]
        return data

    return edited
