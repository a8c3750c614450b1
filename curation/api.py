"""What the command line does, as Python functions. `settings` takes any parameter by its dotted name."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from curation import config, storage
from curation.commands import project
from curation.data import sources
from curation.errors import CurationError
from curation.runs.run import RESULT_FILES, SETTINGS_FILE, Run
from curation.runtime import preflight
from curation.stages import sequence

if TYPE_CHECKING:
    import numpy as np
    import polars as pl

    from curation.review.diff import Diff
    from curation.runs.results import Results

Name = str | Path
Inputs = Name | Sequence[Name]
Settings = Mapping[str, Any] | None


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


def _refuse_overwriting(inputs: Sequence[Name | None], outputs: Sequence[Path]) -> None:
    for name in inputs:
        for output in outputs:
            if name and Path(name).expanduser().resolve().is_relative_to(output.resolve()):
                raise CurationError(f"{name} is an input, and {output} would be written over it: choose another --out.")


def _start(values: Mapping[str, Any], out: Name, writes: Sequence[str]) -> Run:
    """A run whose inputs are there, and are not among the files and folders that it `writes`."""
    run = Run(settings := _config(values), Path(out).expanduser())
    if run.out.exists() and not run.out.is_dir():
        raise CurationError(f"{run.out} is a file: --out names a folder.")
    if run.label_map.name not in writes and run.label_map.exists():
        raise CurationError(f"{run.out} holds the results of a cleaning run: choose another --out.")
    files = (settings.teacher.model, settings.teacher.start_from, settings.retrain.start_from, settings.merge.overrides)
    _refuse_overwriting([*settings.sources, *files], [run.out / name for name in writes])
    if settings.merge.overrides and not Path(settings.merge.overrides).expanduser().is_file():
        raise CurationError(f"There is no overrides file at {settings.merge.overrides}.")
    _check_inputs(settings, run)
    return run


def _check_inputs(settings: config.Config, run: Run | None = None) -> None:
    """Find a mistyped path now, not after hours of ingest."""
    sources.recognise(settings.sources, (run.out, run.store) if run else ())
    for name in (settings.teacher.model, settings.evaluate.pairs, settings.evaluate.images):
        if name and "://" not in name and not Path(name).expanduser().exists():
            raise CurationError(f"{name} does not exist.")


def init(
    folder: Name, data: Inputs, *, model: Name | None = None, preset: str | None = None, settings: Settings = None
) -> Path:
    """Start a DVC project in `folder`; `dvc repro` there runs every stage."""
    values = (project.read_preset(preset) if preset else {}) | _values(settings, {"teacher.model": model}, data)
    _check_inputs(_config(values))
    project.create(Path(folder).expanduser(), values)
    return Path(folder)


def clean(
    data: "Inputs | np.ndarray | pl.DataFrame",
    out: Name,
    *,
    labels: "Sequence[Any] | np.ndarray | None" = None,
    model: Name | None = None,
    method: str | None = None,
    overrides: Name | None = None,
    settings: Settings = None,
) -> "Results":
    """Run ingest to report into `out`.

    `data` is one or more paths, a polars frame with `key`, `label` and `embedding` or `image`, or N x D embeddings with
    their `labels`, whose keys are then the row numbers.
    """
    from curation.runs.results import Results

    run = _start_cleaning(_as_paths(data, labels, Path(out).expanduser()), out, model, method, overrides, settings)
    sequence.run_stages(run, *sequence.CLEANING)
    run.save()
    return Results(run.out)


def estimate(
    inputs: Inputs,
    out: Name,
    *,
    model: Name | None = None,
    method: str | None = None,
    overrides: Name | None = None,
    settings: Settings = None,
) -> preflight.Estimate:
    """The disk, memory and time that `clean` would take. What cannot fit is an error, as it is there."""
    run = _start_cleaning(inputs, out, model, method, overrides, settings)
    sequence.limit_threads(run.config)
    preflight.check_machines(run)
    return preflight.announce(run, "Cleaning", preflight.survey(run))


def _start_cleaning(
    inputs: Inputs, out: Name, model: Name | None, method: str | None, overrides: Name | None, settings: Settings
) -> Run:
    named = {"teacher.model": model, "evolve.method": method, "merge.overrides": overrides}
    return _start(_values(settings, named, inputs), out, [*sequence.CLEANING, *RESULT_FILES.values()])


def _as_paths(data: Any, labels: Any, out: Path) -> Inputs:
    """Data in memory is written to a Parquet file in the output folder, which then serves as the source."""
    if labels is None and isinstance(data, Name | Sequence):
        return data
    import numpy as np
    import polars as pl

    if not isinstance(data, pl.DataFrame):
        vectors = np.asarray(data)
        if labels is None or vectors.ndim != 2 or len(labels) != len(vectors):
            raise CurationError(f"Give N x D embeddings with N labels; the array has shape {vectors.shape}.")
        data = pl.DataFrame({"key": np.arange(len(vectors)), "label": labels, "embedding": vectors})
    elif labels is not None:
        raise CurationError("A frame carries its labels in its `label` column.")
    with storage.atomic_write(path := out / "in_memory" / "input.parquet") as file:
        data.write_parquet(file)
    return path


def embed(inputs: Inputs, model: Name, out: Name, *, settings: Settings = None) -> Path:
    """Write `out/embeddings.parquet`, which `clean` takes as an input, and return its path."""
    from curation.stages import extract

    stages = ("ingest", "teacher", "extract")
    run = _start(_values(settings, {"teacher.model": model}, inputs), out, [*stages, "embeddings.parquet"])
    sequence.run_stages(run, *stages, work="Embedding")
    extract.embeddings(run).join(path := run.out / "embeddings.parquet")
    return path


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
    if label_map:
        if not (label_map := Path(label_map).expanduser()).is_file():
            raise CurationError(f"There is no label map at {label_map}.")
        if (label_map.parent / SETTINGS_FILE).is_file():  # its run has read the images already
            cleaning = Run.open(label_map.parent)
            values |= {f"ingest.{name}": value for name, value in vars(cleaning.config.ingest).items()}
            values |= {"runtime.store": cleaning.store, "ingest.prefer": "images"}
    run = _start(values | _values(settings, named, inputs), out, ["ingest", "model.onnx", "checkpoint.safetensors"])
    sequence.run_stages(run, "ingest", work="Training on")
    from curation.runs import labels
    from curation.runtime import fitting
    from curation.stages import ingest

    manifest = ingest.manifest(run)
    label = labels.cleaned(manifest, Path(label_map)) if label_map else labels.original(manifest)
    fitting.fit(
        run, run.config.retrain, manifest, label, run.out, labels.describe(Path(label_map)) if label_map else None
    )
    return run.out / "model.onnx"


def evaluate(
    model: Name, pairs: Name, *, images: Name | None = None, out: Name | None = None, settings: Settings = None
) -> dict[str, Any]:
    """A model's scores on a benchmark, also written to `out` as JSON if that is given."""
    from curation import schema
    from curation.stages.evaluate import on_benchmark

    checked = _config(_values(settings, {"evaluate.pairs": pairs, "evaluate.images": images}))
    if out:
        _refuse_overwriting([model, pairs], [Path(out)])
    sequence.limit_threads(checked)
    metrics = {"benchmark": Path(pairs).name, **on_benchmark(model, checked).metrics}
    if out:
        schema.write_json(Path(out).expanduser(), metrics)
    return metrics


def measure(run: Name, mix: str = "mixed", seed: int = 0) -> dict[str, Any]:
    """Take a finished run's labels as the truth, plant noise in them, clean again, and score each kind of noise."""
    from curation.commands import measure

    return measure.on_run(Run.open(Path(run)), mix, seed)


def explain(run: Name, key_or_label: str) -> str:
    """What was done to an image or a label and why, in plain words."""
    from curation.review.explain import explain
    from curation.runs.results import Results

    return explain(Results(run), key_or_label)


def diff(before: Name, after: Name) -> "Diff":
    """How two runs differ. Print it, or read the polars frame in its `changes`."""
    from curation.review.diff import diff
    from curation.runs.results import Results

    return diff(Results(before), Results(after))


def leakage(run: Name, benchmark: Name, *, images: Name | None = None, remove: Name | None = None) -> "pl.DataFrame":
    """The people of a run who are also in a benchmark. `remove` names an overrides file to take them out with."""
    from curation.commands import leakage

    opened = Run.open(Path(run))
    found = leakage.find(opened, os.fspath(benchmark), os.fspath(images) if images else None)
    if remove:
        leakage.remove(opened, found, Path(remove))
    return found


def export(run: Name, format: str, out: Name) -> tuple[int, int]:
    """Write the kept images as `rec`, `folder`, `webdataset` or `parquet`. Returns the numbers of images and labels."""
    from curation.commands.export import export

    return export(Run.open(Path(run)), format, Path(out))
