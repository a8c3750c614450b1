"""Get a run's store ready to be written to."""

from pathlib import Path

from curation import storage
from curation.data import forgotten
from curation.runs import private
from curation.runs.run import Run

FOLDERS = ("ingest", "receipts", "embeddings", "training")


def prepare(run: Run, also: forgotten.Forgotten | None = None) -> None:
    """It is private, and holds nothing of the people whom the run has forgotten, or of `also`."""
    if "://" in run.store:
        storage.require_bucket(run.store)
    else:
        for name in FOLDERS:
            Path(run.store, name).mkdir(parents=True, exist_ok=True)
        private.guard(Path(run.store), (*FOLDERS, forgotten.FILE), run.config.runtime.shared)
    forgotten.purge(run.store, forgotten.Forgotten(run.all_forgotten().hashes | (also.hashes if also else set())))
