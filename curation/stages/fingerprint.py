"""What a stage is to be made from, outside the run: its revisions, its settings and the files that they name."""

import time
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path

import pyarrow.compute as pc

from curation import config, schema, storage
from curation.data import sources
from curation.data.records import NOT_OPENED
from curation.errors import CurationError
from curation.models import locating
from curation.progress import console
from curation.runs import previous, records, repository
from curation.runs.run import PROJECT_OUTPUTS, SHARDS, Run
from curation.stages.table import STAGES, Stage

NAME = "fingerprint"  # of the step that tells DVC of changes, and of its folder


def of(run: Run, stage: Stage) -> records.Record:
    """The sources are left out: the names in the manifest of `ingest` are digests of what they held."""
    values = {
        name: value
        for name, value in config.dotted(asdict(run.config)).items()
        if name != "sources" and any(f"{name}.".startswith(f"{wanted}.") for wanted in stage.settings)
    }
    paths = {name: values.pop(name) for name in config.PATH_SETTINGS if name in values}
    for name in ("ingest.image_root", "ingest.tables"):  # they count among the sources
        paths.pop(name, None)
    follows = paths.pop("merge.previous", None)
    files = {name: (_model if name in config.MODEL_SETTINGS else _files)(path) for name, path in paths.items() if path}
    files |= {"merge.previous": previous.digest(run)} if follows else {}
    return records.Record(list(stage.revisions), values, files)


def _model(spec: str) -> str | None:
    try:
        return locating.digest(locating.locate(spec))
    except CurationError:  # for the stage that needs it to report
        return None


def _files(name: str) -> str | None:
    """A file by its content. A folder's files are too many for that, and go by their names, sizes and times."""
    if "://" in name:
        return name
    if not (path := Path(name).expanduser()).is_dir():
        return records.digest(path)
    statuses = ((file.relative_to(path), file.stat()) for file in records.files_of(path))
    return storage.digest([(file, status.st_size, status.st_mtime_ns, status.st_ctime_ns) for file, status in statuses])


def _sources(run: Run, last: Path) -> str:
    """Never the same twice while a file could not be opened: nothing else would show that it now can be."""
    if sources.are_absent(run.config.sources) and last.exists() and run.path("ingest").exists():
        console.print("The sources are not on this machine, so the images stay as they were last read.")
        return schema.read_json(last)["sources"]
    rejects = run.rejects
    failed = rejects.exists() and pc.any(pc.starts_with(schema.read_table(rejects, ["detail"])[0], NOT_OPENED)).as_py()
    found = sources.fingerprint(run.config.sources, (run.out, run.store), run.config.ingest)
    return storage.digest(found, time.time_ns() if failed else None)


def _as_made(run: Run, stage: Stage) -> records.Record:
    """A clone may lack a model or a benchmark. What was made with it stands, until it must be made again."""
    wanted = of(run, stage)
    with suppress(CurationError):  # a damaged record
        if made := records.read(run.path(stage.outputs[-1])):
            return replace(wanted, files={name: now or made.files.get(name) for name, now in wanted.files.items()})
    return wanted


def write(run: Run) -> None:
    """A file for each stage, on which it depends in dvc.yaml, so that DVC need not hash every image."""
    for stage in STAGES.values():
        content = {"origin": storage.digest(asdict(_as_made(run, stage)))}
        if "sources" in stage.settings:
            content["sources"] = _sources(run, run.out / NAME / f"{stage.name}.json")
            content["forgotten"] = storage.digest(sorted(run.all_forgotten().hashes))
        schema.write_json(run.path(NAME) / f"{stage.name}.json", content)
    schema.write_json(run.path(NAME) / f"{SHARDS}.json", {"store_is_local": "://" not in run.store})


def refuse_behind(run: Run) -> None:
    """Without the sources, the last fingerprint is carried on. One of another commit must not get into dvc.lock."""
    name = f"{NAME}/ingest.json"
    if not (run.project and (run.out / name).exists() and sources.are_absent(run.config.sources)):
        return
    wanted = repository.locked(run.project, "ingest", f"{PROJECT_OUTPUTS}/{name}")
    if wanted and wanted not in map(repository.md5, (run.out / name, run.path(NAME) / "ingest.json")):
        raise CurationError(
            "The outputs are not those of this commit, and the sources are not on this machine: run `dvc pull`, after "
            "`git checkout dvc.lock` if a failed `dvc repro` has changed that file."
        )
