"""Erase people from a run, for good."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

from curation import schema, storage
from curation.cleaning.decide.override_file import read_lines, spellings
from curation.cleaning.decide.verdicts import Override
from curation.data import sources
from curation.data.forgotten import Forgotten, name_hash
from curation.data.shards import content_column, content_digests
from curation.errors import CurationError
from curation.review.wording import plural
from curation.runs import draft, previous, records, store, ties
from curation.runs.deciding import Case
from curation.runs.names import UNREAD, Names
from curation.runs.run import EMBEDDINGS, LEAKAGE, SHARDS, Run
from curation.stages import extract, ingest, sequence, table


@dataclass(frozen=True)
class Erasure:
    images: pl.DataFrame  # `source`, `key`, `original_label`, and `file`: the image's own, or null inside a container
    still_held: list[str]  # what may still hold them, and what to do about it

    def __str__(self) -> str:
        places = "".join(f"\n  - {place}" for place in self.still_held)
        return f"They are out of the store and the outputs. These may still hold them:{places}"


def forget(run: Run, people: Sequence[str], source: str = "", show: Callable[[str], None] | None = None) -> Erasure:
    """The list of files goes to `show` before anything is erased, since nothing names them afterwards."""
    with draft.locked(run):
        run.check()
        if not records.read(run.summary):  # release 0.1.0 kept its evidence in another form
            sequence.clean(run)
        case = Case.of(run)
        overrides = case.overrides(lambda: extract.embeddings(run))
        images, removed, labels = _find(case, overrides, people, source)
        images = images.with_columns(file=_files(run, images))
        if show:
            show(_listing(images))
        hashes, lines = _hashes(run, images, removed, labels), _lines_about(case, overrides, images, removed, labels)
        if path := run.config.merge.overrides:
            ties.mark_forgotten(path, lines, min(hashes))
        Forgotten(Forgotten.load(run.forgotten).hashes | hashes).save(run.forgotten)
        store.prepare(run)
        previous.set_aside(run, without=images)
        tracked = [SHARDS] if run.project else []
        stages = table.outputs(["ingest", "extract", "evolve", "merge", "report"])
        draft.discard(run, [*stages, EMBEDDINGS, LEAKAGE, *tracked])
        erasure = Erasure(images, _still_held(run, lines))
        try:
            sequence.clean(run)
        except CurationError as error:
            raise CurationError(
                f"{erasure}\nBut the run could not be made again: {error}\nPut that right, and {run.again}."
            ) from error
        return erasure


def _find(
    case: Case, overrides: list[Override], people: Sequence[str], source: str
) -> tuple[pl.DataFrame, np.ndarray, pl.DataFrame]:
    """The records that `remove` would take, unreadable ones too; a mask of the images; and the labels that go whole."""
    run, given, standing = case.run, case.evidence.given, [override for override in overrides if not override.removes]
    names = Names(case.images, given, case.rejects, people, lambda: pl.DataFrame(schema.read_table(run.label_map)), run)
    try:
        subjects = [names.find(_kind(names, name), name, source) for name in people]
    except ValueError as error:
        raise CurationError(f"{run.out}: {str(error).replace('source_a', '--source')}.") from error
    labels = [number for kind, number in subjects if kind == "label"]
    standing = [o for o in standing if o.verdict not in ("keep", "relabel") or given[o.a] not in labels]
    removals = [Override("remove", (subject,)) for subject in subjects if subject[1] != UNREAD]
    removed = case.outcome([*standing, *removals]).removed

    own = case.images.select("source", "key", "label").with_columns(removed=removed)
    emptied = own.group_by("source", "label").agg(pl.col("removed").all()).filter("removed").drop("removed")
    asked = (pl.col("label").is_in(people) | pl.col("key").is_in(people)) & (
        (pl.col("source") == source) | (not source)
    )
    unread = case.rejects.select("source", "key", "label")
    unread = pl.concat([unread.join(emptied, ["source", "label"], "semi"), unread.filter(asked)]).unique()
    found = pl.concat([own.filter("removed").drop("removed"), unread]).sort("source", "key")
    return found.rename({"label": "original_label"}), removed, emptied


def _hashes(run: Run, images: pl.DataFrame, removed: np.ndarray, labels: pl.DataFrame) -> set[str]:
    manifest = ingest.manifest(run)
    shards = manifest.take(np.flatnonzero(removed), [content_column(schema.column_names(manifest.locations[0])) or ""])
    hashes = {digest for shard in shards for digest in content_digests(shard).to_pylist()}
    hashes |= {name_hash("key", *row) for row in images.select("source", "key").iter_rows()}
    return hashes | {name_hash("label", *row) for row in labels.iter_rows()}


def _lines_about(
    case: Case, overrides: list[Override], images: pl.DataFrame, removed: np.ndarray, labels: pl.DataFrame
) -> set[int]:
    """The numbers of the lines of the overrides that name any of these images, or a label that goes with them."""
    given, path = case.evidence.given, case.run.config.merge.overrides
    gone = {"label": np.bincount(given, ~removed) == 0, "key": removed, "group": removed}
    lines = {o.line for o in overrides if any(kind in gone and gone[kind][number] for kind, number in o.subjects)}
    resolved, unread = {override.line for override in overrides}, {*images["key"], *labels["label"]}
    others = (line for line in (read_lines(path) if path else []) if line.number not in resolved)
    return lines | {line.number for line in others if unread & {*spellings(line.cells["a"])}}


def _kind(names: Names, name: str) -> str:
    """A mistyped number must not be taken for a row's key."""
    return (
        "key"
        if ("key", name) in names.known and ("label", name) not in names.known and not name.isdigit()
        else "person"
    )


def _files(run: Run, images: pl.DataFrame) -> pl.Series:
    places = {}
    with suppress(CurationError):  # the sources have gone, and the store still holds the faces
        places = {source.name: source for source, _ in sources.recognise(run.config.sources, (run.out, run.store))}
    paths = (
        place.path(key) if (place := places.get(name)) and place.file(key).size >= 0 else None
        for name, key in images.select("source", "key").iter_rows()
    )
    return pl.Series(paths, dtype=pl.String)


def _listing(images: pl.DataFrame) -> str:
    labels = plural(images.select("source", "original_label").n_unique(), "label")
    lines = [f"  {file or f'{key} in {source}'}" for source, key, _, file in images.iter_rows()]
    return "\n".join([f"Delete these from your sources ({plural(len(images), 'image')}, under {labels}):", *lines])


def _still_held(run: Run, lines: set[int]) -> list[str]:
    held = ["the sources, until you delete the images that are listed"]
    held += [
        f"the weights in {path}, until you retrain"
        for path in map(run.path, ("retrain", "model.onnx"))
        if path.exists()
    ]
    starts = (Path(name) for name in (run.config.teacher.start_from, run.config.retrain.start_from) if name)
    held += [
        f"the weights and people's centers in {earlier}, which training starts from, and in any remote that has it"
        for earlier in dict.fromkeys(start if start.is_dir() else start.parent for start in starts)
        if (earlier / "centers.parquet").exists()
    ]
    folder = f"{run.store}/training"
    if any(name.endswith(".safetensors") for name in storage.files_under(folder)):
        held.append(f"the checkpoints of earlier training in {folder}, which you may delete")
    if lines:
        numbers = ", ".join(map(str, sorted(lines)))
        held.append(f"their names in {run.config.merge.overrides}, line {numbers}, and in its history in git")
    if run.project:
        held.append(
            f"DVC's cache and remotes: run `dvc repro`, commit {run.forgotten.name}, then run `dvc gc --workspace`, "
            "with `--cloud` if you have pushed. That gives up every earlier version"
        )
        held.append("your teammates' clones, until each has pulled and run `dvc repro` and `dvc gc --workspace`")
    return [*held, "earlier exports and copies of the report, models trained on them, and the outputs of other runs"]
