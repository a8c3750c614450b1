"""Get a run's store ready to be written to."""

from pathlib import Path

from curation import storage
from curation.data import forgotten
from curation.runs import private
from curation.runs.run import Run

FOLDERS = ("ingest", "receipts", "embeddings", "training")


def prepare(run: Run, parent: Run | None = None) -> None:
    """It is private, and holds nothing of the people whom the run, or the one that it builds on, has forgotten."""
    if "://" in run.store:
        storage.require_bucket(run.store)
    else:
        for name in FOLDERS:
            Path(run.store, name).mkdir(parents=True, exist_ok=True)
        private.guard(Path(run.store), (*FOLDERS, forgotten.FILE), run.config.runtime.shared)
    forgotten.purge(run.store, forgotten.Forgotten.load(run.forgotten, (parent or run).forgotten))
