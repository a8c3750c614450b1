"""Get a run's store ready to be written to, and pass shards between it and the folder of them that DVC tracks."""

from collections.abc import Iterable
from pathlib import Path

from curation import storage
from curation.data import forgotten
from curation.data.shards import Manifest
from curation.runs import private, records
from curation.runs.run import SHARDS, Run

FOLDERS = ("ingest", "receipts", "embeddings", "training")
NOTE = "store.txt"  # in the tracked folder, in place of the shards of a store at a URL


def prepare(run: Run, also: forgotten.Forgotten | None = None) -> None:
    """It is private, has what `dvc pull` brought, and holds nobody whom the run has forgotten, or `also` has."""
    if "://" in run.store:
        storage.require_bucket(run.store)
    else:
        for name in FOLDERS:
            Path(run.store, name).mkdir(parents=True, exist_ok=True)
        private.guard(Path(run.store), (*FOLDERS, forgotten.FILE), run.config.runtime.shared)
    gone = run.all_forgotten() | (also or forgotten.Forgotten())
    forgotten.purge(run.store, gone)
    if run.project:
        _take_in(run.out / SHARDS, run.store, gone)


def _take_in(tracked: Path, store: str, gone: forgotten.Forgotten) -> None:
    for file in (file for name in FOLDERS for file in records.files_of(tracked / name)):
        target = f"{store}/{file.relative_to(tracked).as_posix()}"
        if not storage.has_content(target) and not (file.suffix == ".parquet" and gone.is_in(str(file))):
            storage.link(file, target)


def needed(store: str, manifests: Iterable[Manifest]) -> set[str]:
    """The names of their shards, and of the trials of int8, without which those would be embedded again."""
    trials = (name for name in storage.files_under(f"{store}/embeddings") if name.endswith(".json"))
    shards = {shard.name for manifest in manifests for shard in manifest.shards}
    return shards | {name.removeprefix(f"{store}/") for name in trials}


def hand_to_dvc(run: Run, manifests: Iterable[Manifest]) -> None:
    """A store at a URL is the team's copy already, and may be far larger than this disk."""
    if "://" in run.store:
        storage.write_text(run.path(SHARDS) / NOTE, "The shards are in runtime.store.\n")
    else:
        for name in needed(run.store, manifests):
            storage.link(Path(run.store, name), run.path(SHARDS) / name)
