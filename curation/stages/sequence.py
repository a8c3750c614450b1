"""Run stages by name, into the draft, and record what each was made from."""

import importlib
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace

import polars as pl

from curation.config import Config, absolute
from curation.data import sources
from curation.errors import CurationError
from curation.runs import draft, in_memory, previous, records, store, ties
from curation.runs.run import IN_MEMORY, SETTINGS_FILE, SHARDS, Run
from curation.runtime import cluster, preflight
from curation.stages import fingerprint, numbers, table


def limit_threads(config: Config) -> None:
    if cpus := config.runtime.cpus:
        if "torch" in sys.modules:
            sys.modules["torch"].set_num_threads(cpus)
        else:  # read on import, which a stage may never need
            os.environ["OMP_NUM_THREADS"] = str(cpus)


@contextmanager
def running(run: Run, names: list[str], also: Sequence[str] = (), work: preflight.Work = "Cleaning") -> Iterator[Run]:
    """Run those of the stages that are stale. The block writes the outputs in `also`, and then all are published."""
    with draft.publishing(run, [*table.outputs(names), *also]):
        yield _make(run, names, work).drafting(*also)


def run_stages(run: Run, *names: str) -> None:
    with running(run, list(names)):
        pass
    for name in names:
        numbers.write(run, name)


def clean(run: Run, frame: pl.DataFrame | None = None) -> None:
    """A `frame` is the source, and is published with the rest."""
    names = table.through("report")
    with draft.publishing(run, [*table.outputs(names), SETTINGS_FILE, IN_MEMORY]):
        ties.tie_to_last_run(run)
        made = _make(run if frame is None else in_memory.reading(run, frame), names, "Cleaning")
        in_memory.blank_forgotten(made)
        run.drafting(SETTINGS_FILE).save()


def start_repro(run: Run) -> None:
    """The step with which `dvc repro` always begins."""
    for name in ("teacher", "retrain"):
        if (start := getattr(run.config, name).start_from) and absolute(start).is_relative_to(absolute(run.path(name))):
            raise CurationError(
                f"{name}.start_from is {start}, which DVC deletes before it trains. Copy the folder, as with "
                f"`cp -r {run.path(name)} earlier && dvc add earlier`, and name the copy."
            )
    with draft.publishing(run, [fingerprint.NAME]):
        store.prepare(run)  # before DVC deletes the shards that it tracks
        ties.tie_to_last_run(run)
        previous.refuse_behind(run)
        previous.set_aside(run)
        fingerprint.write(drafted := run.drafting(fingerprint.NAME))
        fingerprint.refuse_behind(drafted)


def track_shards(run: Run) -> None:
    """The step that gives DVC this version's images and embeddings."""
    from curation.stages import extract, ingest

    with draft.publishing(run, [SHARDS]):
        run.check("extract")
        store.hand_to_dvc(run.drafting(SHARDS), [ingest.manifest(run), extract.embeddings(run)])


def _make(run: Run, names: list[str], work: preflight.Work) -> Run:
    limit_threads(run.config)
    store.prepare(run)
    with cluster.held(run.config.runtime) if "ingest" in names and len(names) > 1 else nullcontext():
        for name in names:
            run = _bring_up_to_date(run, table.STAGES[name], work)
    return run


def _bring_up_to_date(run: Run, stage: table.Stage, work: preflight.Work) -> Run:
    for output in dict.fromkeys(map(table.carrier, stage.inputs)):
        run.check(output)
    wanted = replace(fingerprint.of(run, stage), inputs={name: records.digest(run.path(name)) for name in stage.inputs})
    if not stage.fills_store and _is_current(run, stage, wanted):
        return run
    if "sources" in stage.settings and run.project and sources.are_absent(run.config.sources):
        raise CurationError(
            f"{run.config.sources[0]} does not exist. In a clone without the sources, a change to them, to the "
            "settings of ingest or to who is forgotten needs a teammate who has them."
        )
    run = run.drafting(*stage.outputs)
    with preflight.around_ingest(run, work) if "sources" in stage.settings else nullcontext():
        # Imported only now, so that a stage that does not use PyTorch does not wait for it.
        importlib.import_module(f"curation.stages.{stage.name}").run(run)
    records.attach(run.path(stage.outputs[-1]), replace(wanted, outputs=_digests(run, stage)))
    return run


def _is_current(run: Run, stage: table.Stage, wanted: records.Record) -> bool:
    with suppress(CurationError):  # a damaged record
        made = records.read(run.path(stage.outputs[-1]))
        return made is not None and made.has_origin_of(wanted) and made.outputs == _digests(run, stage)
    return False


def _digests(run: Run, stage: table.Stage) -> dict[str, str | None]:
    """A file cannot hold its own digest; a folder's leaves out the record."""
    named = [name for name in stage.outputs if name != stage.outputs[-1] or run.path(name).is_dir()]
    return {name: records.digest(run.path(name)) for name in named}
