"""What the command line does, as Python functions. `settings` takes any parameter by its dotted name."""

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Union, cast

from curation import config
from curation.commands import project
from curation.data import sources
from curation.errors import CurationError
from curation.models import locating
from curation.progress import console
from curation.runs import draft, in_memory, module, ownership, previous, store, verdicts
from curation.runs.results import Results
from curation.runs.run import DRAFT, EMBEDDINGS, LABEL_MAP, Run
from curation.runtime import preflight
from curation.stages import sequence, table

if TYPE_CHECKING:
    import numpy as np
    import polars as pl
    from torch import nn

    from curation.commands.forget import Erasure
    from curation.review.diff import Diff

Name = str | Path
Model = Union[Name, "nn.Module"]
Inputs = Name | Sequence[Name]
Settings = Mapping[str, Any] | None

CLEANING = table.outputs(table.through("report"))
TRAINED: tuple[str, ...] = ("model.onnx", "checkpoint.safetensors", "training.json", "curves.csv")
TRAINED += ("centers.parquet", "assignments.parquet", "events.parquet")


def _values(settings: Settings, named: Mapping[str, Any], inputs: Inputs = ()) -> dict[str, Any]:
    """`settings`, under the named arguments that were given."""
    values = {**(settings or {}), **{name: value for name, value in named.items() if value is not None}}
    if given := [inputs] if isinstance(inputs, Name) else inputs:
        values["sources"] = [os.fspath(source) for source in given]
    if values.get("teacher.model"):
        values.setdefault("ingest.prefer", "images")
    return {name: os.fspath(value) if isinstance(value, Path) else value for name, value in values.items()}


def _config(values: Mapping[str, Any]) -> config.Config:
    return config.validate(config.assign({}, values))


def _start(values: Mapping[str, Any], out: Name) -> Run:
    return Run(_config(values), Path(out).expanduser())


def _check(run: Run, writes: Sequence[str], has_sources: bool = True) -> None:
    """The run's inputs are there, and are not among the files and folders that it `writes`."""
    settings = run.config
    if LABEL_MAP not in writes and run.label_map.exists():
        raise CurationError(f"{run.out} holds the results of a cleaning run: choose another --out.")
    files = (settings.teacher.model, settings.teacher.start_from, settings.retrain.start_from, settings.merge.overrides)
    ownership.refuse_inputs([*settings.sources, *files], [run.out / name for name in writes])
    if settings.merge.overrides and not Path(settings.merge.overrides).expanduser().is_file():
        raise CurationError(f"There is no overrides file at {settings.merge.overrides}.")
    previous.file(run)
    if has_sources:
        sources.recognise(settings.sources, (run.out, run.store))
    _check_files(settings, download=True)


def _check_files(settings: config.Config, download: bool = False) -> None:
    """Find a mistyped path now, not after hours of ingest."""
    if settings.teacher.model and (download or not locating.is_remote(settings.teacher.model)):
        locating.locate(settings.teacher.model)
    for name in (settings.evaluate.pairs, settings.evaluate.images):
        if name and "://" not in name and not Path(name).expanduser().exists():
            raise CurationError(f"{name} does not exist.")


def init(
    folder: Name, data: Inputs, *, model: Model | None = None, preset: str | None = None, settings: Settings = None
) -> Path:
    """Start a DVC project in `folder`; `dvc repro` there runs every stage."""
    with module.as_file(model, Path(folder)) as name:
        values = (project.read_preset(preset) if preset else {}) | _values(settings, {"teacher.model": name}, data)
        sources.recognise((checked := _config(values)).sources)
        _check_files(checked)
        project.create(Path(folder).expanduser(), values)
    return Path(folder)


def upgrade(folder: Name) -> None:
    """Give a DVC project that an earlier release started the pipeline of this one."""
    project.upgrade(Path(folder))


def gc(runs: Inputs, *, all_named: bool = False, skip_missing: bool = False) -> tuple[int, int]:
    """Delete from the store of these runs what none of them, and no commit, needs. Returns the files and the bytes."""
    from curation.commands.gc import collect

    folders = [runs] if isinstance(runs, Name) else runs
    return collect([Run.open(Path(folder)) for folder in folders], all_named, skip_missing)


def clean(
    data: "Inputs | np.ndarray | pl.DataFrame",
    out: Name,
    *,
    labels: "Sequence[Any] | np.ndarray | None" = None,
    model: Model | None = None,
    method: str | None = None,
    overrides: Name | None = None,
    settings: Settings = None,
) -> Results:
    """Run ingest to report into `out`.

    `data` is one or more paths, a polars frame with `key`, `label` and `embedding` or `image`, or N x D embeddings with
    their `labels`, whose keys are then the row numbers. `model` may be a `torch.nn.Module`.
    """
    inputs, frame = data, None
    if labels is not None or not isinstance(data, Name | Sequence):
        inputs, frame = in_memory.file(Path(out).expanduser()), in_memory.as_frame(data, labels, settings or {})
    with module.as_file(model, Path(out)) as name:
        run = _start_cleaning(cast(Inputs, inputs), out, name, method, overrides, settings)
        _check(run, CLEANING, has_sources=frame is None)
        with draft.locked(run):
            sequence.clean(run, frame)
            return Results(run.out)


def estimate(
    inputs: Inputs,
    out: Name,
    *,
    model: Model | None = None,
    method: str | None = None,
    overrides: Name | None = None,
    settings: Settings = None,
) -> preflight.Estimate:
    """The disk, memory and time that `clean` would take. What cannot fit is an error, as it is there."""
    with module.as_file(model) as name:
        run = _start_cleaning(inputs, out, name, method, overrides, settings)
        _check(run, CLEANING)
        sequence.limit_threads(run.config)
        preflight.check_machines(run)
        return preflight.announce(run, "Cleaning", preflight.survey(run))


def _start_cleaning(
    inputs: Inputs, out: Name, model: Name | None, method: str | None, overrides: Name | None, settings: Settings
) -> Run:
    named = {"teacher.model": model, "evolve.method": method, "merge.overrides": overrides}
    values = _values(settings, named, inputs)
    if "merge.overrides" not in values and (earlier := verdicts.remembered(Path(out))):
        console.print(f"{earlier} holds this run's verdicts, so it is applied again.")
        values["merge.overrides"] = earlier
    return _start(values, out)


def embed(inputs: Inputs, model: Model, out: Name, *, settings: Settings = None) -> Path:
    """Write `out/embeddings.parquet`, which `clean` takes as an input, and return its path."""
    from curation.stages import extract

    with module.as_file(model, Path(out)) as name:
        defaults = {"extract.mirror": True, "ingest.labels": "unchecked"}
        run = _start(defaults | _values(settings, {"teacher.model": name}, inputs), out)
        _check(run, [*table.outputs(stages := table.through("extract")), EMBEDDINGS])
        with sequence.running(run, stages, [EMBEDDINGS], "Embedding") as made:
            extract.embeddings(made).join(made.path(EMBEDDINGS))
    return run.path(EMBEDDINGS)


def train(
    inputs: Inputs,
    out: Name,
    *,
    label_map: Name | None = None,
    loss: str | None = None,
    head: str | None = None,
    backbone: str | None = None,
    steps: int | None = None,
    preset: str | None = None,
    settings: Settings = None,
) -> Path:
    """Train on the label map, or without one on the labels as given. Returns the path of `out/model.onnx`."""
    named = {"retrain.loss": loss, "retrain.head": head, "retrain.backbone": backbone, "retrain.steps": steps}
    values = {"ingest.prefer": "images"} | (project.read_preset(preset) if preset else {})
    cleaning, map_file = None, Path(label_map).expanduser() if label_map else None
    if map_file and not map_file.is_file():
        raise CurationError(f"There is no label map at {map_file}.")
    if map_file and (cleaning := Run.find(map_file.parent)):  # its run has read the images already
        values |= {f"ingest.{name}": value for name, value in vars(cleaning.config.ingest).items()}
        values |= {"runtime.store": cleaning.store, "runtime.shared": cleaning.config.runtime.shared}
        values |= {"ingest.prefer": "images"}
    _check(run := _start(values | _values(settings, named, inputs), out), ["ingest", *TRAINED])
    if cleaning and map_file == cleaning.label_map:
        cleaning.check()
        verdicts.refuse_unapplied(cleaning)
    if cleaning:
        store.prepare(run, cleaning.all_forgotten())
    with sequence.running(run, ["ingest"], TRAINED, "Training on") as made:
        from curation.runs import labels
        from curation.runtime import fitting
        from curation.stages import ingest

        manifest = ingest.manifest(made)
        label = labels.cleaned(manifest, map_file) if map_file else labels.original(manifest)
        label = labels.without_test_splits(label, manifest, run.config.ingest)
        origin = labels.describe(map_file) if map_file else None
        fitting.fit(made, run.config.retrain, manifest, label, run.out / DRAFT, origin)
    return run.out / "model.onnx"


def evaluate(
    model: Model, pairs: Name, *, images: Name | None = None, out: Name | None = None, settings: Settings = None
) -> dict[str, Any]:
    """A model's scores on a benchmark, also written to `out` as JSON if that is given."""
    from curation import schema
    from curation.stages.evaluate import on_benchmark

    checked = _config(_values(settings, {"evaluate.pairs": pairs, "evaluate.images": images}))
    with module.as_file(model) as name:
        if out:
            ownership.refuse_inputs([name, pairs], [Path(out)])
            ownership.refuse_other_than_scores(Path(out).expanduser())
        sequence.limit_threads(checked)
        metrics = {"benchmark": Path(pairs).name, **on_benchmark(name, checked).metrics}
    if out:
        schema.write_json(Path(out).expanduser(), metrics)
    return metrics


def measure(run: Name, mix: str = "mixed", seed: int = 0) -> dict[str, Any]:
    """Take a finished run's labels as the truth, plant noise in them, clean again, and score each kind of noise."""
    from curation.commands import measure

    with Run.open(Path(run)).whole() as opened:
        return measure.on_run(opened, mix, seed)


def explain(run: Name, key_or_label: str) -> str:
    """What was done to an image or a label and why, in plain words."""
    from curation.review.explain import explain

    with Run.open(Path(run)).whole() as opened:
        return explain(Results(opened), key_or_label)


def diff(before: Name, after: Name) -> "Diff":
    """How two runs differ. Print it, or read the polars frame in its `changes`."""
    from curation.review.diff import diff

    with Run.open(Path(before)).whole() as first, Run.open(Path(after)).whole() as second:
        return diff(Results(first), Results(second))


def review(run: Name, *, overrides: Name | None = None, port: int = 0, browser: bool = True) -> None:
    """Serve the review app on this machine until it is interrupted. Answers go to the run's overrides file."""
    from curation.commands.review import review

    review(Path(run), Path(overrides).expanduser() if overrides else None, port, browser)


def leakage(run: Name, benchmark: Name, *, images: Name | None = None, remove: Name | None = None) -> "pl.DataFrame":
    """The people of a run who may be in a benchmark. `remove` names an overrides file that takes the sure ones out."""
    from curation.commands import leakage

    with Run.open(Path(run)).whole() as opened:
        found = leakage.find(opened, os.fspath(benchmark), os.fspath(images) if images else None)
    if remove:
        leakage.remove(opened, found, Path(remove).expanduser())
    return found


def forget(
    run: Name, people: str | Sequence[str], *, source: str = "", show: Callable[[str], None] | None = console.print
) -> "Erasure":
    """Erase people, each named by a label, a new name or a photo's key. `show` is given the files to delete first."""
    from curation.commands.forget import forget

    return forget(Run.open(Path(run)), [people] if isinstance(people, str) else people, source, show)


def export(
    run: Name, format: str, out: Name, *, min_confidence: float = 0.0, copies: bool = True, min_images: int = 1
) -> tuple[int, int]:
    """Write the kept images as `rec`, `folder`, `webdataset` or `parquet`. Returns the numbers of images and labels."""
    from curation.commands.export import export
    from curation.commands.selection import Filters

    return export(Run.open(Path(run)), format, Path(out), Filters(min_confidence, copies, min_images))
