"""Tell DVC when raw files or installed code have changed, without its hashing every image."""

from collections.abc import Iterable
from pathlib import Path

from curation import schema, storage
from curation.data import sources
from curation.models import locating
from curation.runs.run import Run

PACKAGE = Path(__file__).parents[1]

# The code that decides each stage's result, beside the stage's own module.
_TRAINING = ("models", "heads", "training", "data/images.py", "runtime/fitting.py", "runs/labels.py")
_EMBEDDING = ("models", "data/images.py", "data/shards.py", "runtime/embedding.py")
CODE = {
    "ingest": ("data",),
    "teacher": (*_TRAINING, *_EMBEDDING, "arrays", "cleaning"),
    "extract": _EMBEDDING,
    "evolve": (*_TRAINING, *_EMBEDDING, "arrays", "cleaning"),
    "merge": ("arrays", "cleaning"),
    "report": ("review", "runs/results.py", "cleaning/decide/override_file.py"),
    "retrain": _TRAINING,
    "evaluate": ("models", "evaluation", "data/images.py", "data/alignment.py", "arrays"),
}


def code(stage: str) -> str:
    roots = [PACKAGE / name for name in (*CODE[stage], f"stages/{stage}.py", "schema.py")]
    files = [file for root in roots for file in (root, *sorted(root.rglob("*")))]
    return storage.digest([storage.file_digest(file) for file in files if file.suffix != ".pyc" and file.is_file()])


def _files(names: Iterable[str | None]) -> list[tuple[str, int, int]]:
    """The name, size and time of the local files under the names, and of their companions. The hub is not asked."""
    found = []
    for root in (Path(name).expanduser() for name in names if name):
        for file in locating.files(root) if root.is_file() else sorted(root.rglob("*")):
            if file.is_file():
                found.append(
                    (file.relative_to(root.parent).as_posix(), (status := file.stat()).st_size, status.st_mtime_ns)
                )
    return found


def run(run: Run) -> None:
    config = run.config
    inputs = {
        "ingest": sources.fingerprint(config.sources, (run.out, run.store), config.ingest),
        "teacher": _files([config.teacher.model, config.teacher.start_from]),
        "retrain": _files([config.retrain.start_from]),
        "evaluate": _files([config.evaluate.pairs, config.evaluate.images]),
    }
    for stage in CODE:
        content = {"code": code(stage), "inputs": storage.digest(inputs.get(stage))}
        schema.write_json(run.folder("fingerprint") / f"{stage}.json", content)
    run.save()
