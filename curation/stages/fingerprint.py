"""What a stage is to be made from, outside the run: its revisions, its settings and the files that they name."""

import time
from dataclasses import asdict
from pathlib import Path

import pyarrow.compute as pc

from curation import config, schema, storage
from curation.data import sources
from curation.data.records import NOT_OPENED
from curation.errors import CurationError
from curation.models import locating
from curation.runs import previous, records
from curation.runs.run import Run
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


def _sources(run: Run) -> str:
    """Never the same twice while a file could not be opened: nothing else would show that it now can be."""
    rejects = run.rejects
    failed = rejects.exists() and pc.any(pc.starts_with(schema.read_table(rejects, ["detail"])[0], NOT_OPENED)).as_py()
    gone = run.all_forgotten().hashes
    found = sources.fingerprint(run.config.sources, (run.out, run.store), run.config.ingest)
    return storage.digest(found, sorted(gone), time.time_ns() if failed else None)


def write(run: Run) -> None:
    """A file for each stage, on which it depends in dvc.yaml, so that DVC need not hash every image."""
    for stage in STAGES.values():
        content = {"origin": storage.digest(asdict(of(run, stage)))}
        if "sources" in stage.settings:
            content["sources"] = _sources(run)
        schema.write_json(run.path(NAME) / f"{stage.name}.json", content)
