"""Delete from a store what no run and no commit needs."""

import json
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from pathlib import Path

from ruamel.yaml import YAML

from curation import storage
from curation.data.shards import OURS, Manifest
from curation.errors import CurationError
from curation.runs import draft, repository, store
from curation.runs.run import MANIFEST_FILE, PROJECT_OUTPUTS, SHARDS, Run

STAGES = ("ingest", "extract")  # those that have a manifest
CLEARED = ("ingest", "embeddings", "training")  # receipts are small, and spare reading the sources again


def collect(runs: Sequence[Run], all_named: bool = False, skip_missing: bool = False) -> tuple[int, int]:
    """The numbers of files and of bytes that were deleted. `all_named` says that no other run uses their store."""
    if len(stores := sorted({run.store for run in runs})) != 1:
        raise CurationError(f"Name runs of one store. These have {' and '.join(stores) or 'none'}.")
    if all(run.config.runtime.store for run in runs) and not all_named:
        raise CurationError(
            f"Other runs may need what is in {stores[0]}. Name every run and project that uses it, fetch your "
            "teammates' commits, and add --all-named."
        )
    with ExitStack() as locks:
        manifests = []
        for run in runs:
            locks.enter_context(draft.locked(run))
            run.check("ingest")
            manifests += [run.stored(name) for name in STAGES if run.path(name).exists()]
            manifests += _committed(run.project, run.store, skip_missing) if run.project else []
        files = (file for folder in CLEARED for file in storage.files_under(f"{stores[0]}/{folder}"))
        unneeded = {file.removeprefix(f"{stores[0]}/") for file in files} - store.needed(stores[0], manifests)
        spare = [f"{stores[0]}/{name}" for name in unneeded if OURS.match(name)]
        size = sum(map(storage.size, spare))
        for file in spare:
            storage.remove(file)
    return len(spare), size


def _committed(project: Path, store: str, skip_missing: bool) -> Iterator[Manifest]:
    """Those of the commits whose shards DVC does not have itself."""
    from dvc.api import DVCFileSystem

    seen = set()
    for commit, lock in repository.versions(project, "dvc.lock", history=True):
        stages = (YAML(typ="safe").load(lock) or {}).get("stages", {}).values()
        outs = {out["path"].removeprefix(f"{PROJECT_OUTPUTS}/"): out for s in stages for out in s.get("outs", [])}
        if outs.get(SHARDS, {}).get("nfiles", 0) > 1:  # more than the note
            continue
        for name in (name for name in STAGES if name in outs and outs[name]["md5"] not in seen):
            seen.add(outs[name]["md5"])
            try:
                with closing(DVCFileSystem(str(project), rev=commit)) as files:
                    manifest = json.loads(files.cat_file(f"/{PROJECT_OUTPUTS}/{name}/{MANIFEST_FILE}"))
            except Exception as error:  # DVC's own, and those of its remotes' clients
                if skip_missing:
                    continue
                raise CurationError(
                    f"Nothing was deleted: DVC cannot give the manifest of commit {commit[:7]} ({error}). Have it "
                    "pushed, or give up such commits with --skip-missing."
                ) from error
            yield Manifest.of(manifest, store)
