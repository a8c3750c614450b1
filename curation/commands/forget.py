"""Erase people from a run, for good."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

from curation import schema, storage
from curation.cleaning.decide.override_file import read_lines
from curation.cleaning.decide.verdicts import Override
from curation.data import sources
from curation.data.forgotten import Forgotten, name_hash
from curation.data.shards import content_column, content_digests
from curation.errors import CurationError
from curation.review.wording import plural
from curation.runs import draft, store, verdicts
from curation.runs.deciding import Case
from curation.runs.names import UNREAD, Names
from curation.runs.run import Run
from curation.stages import extract, ingest, sequence, table


@dataclass(frozen=True)
class Erasure:
    images: pl.DataFrame  # `source`, `key`, `original_label`, and `file`: the image's own, or null inside a container
    still_held: list[str]  # what may still hold them, and what to do about it


def forget(run: Run, people: Sequence[str], source: str = "", show: Callable[[str], None] | None = None) -> Erasure:
    """The list of files goes to `show` before anything is erased, since nothing names them afterwards."""
    with draft.locked(run):
        run.check()
        images, hashes = _find(run, people, source)
        images = images.with_columns(file=_files(run, images))
        if show:
            show(_listing(images))
        Forgotten(Forgotten.load(run.forgotten).hashes | hashes).save(run.forgotten)
        store.prepare(run)
        draft.discard(run, ["ingest", "extract", "evolve", *table.outputs(["merge", "report"])])
        try:
            sequence.clean(run)
        except CurationError as error:
            raise CurationError(
                f"They are erased, but the run could not be made again without them. {error}\n"
                f"Put that right, and {run.again}."
            ) from error
        return Erasure(images, _still_held(run))


def _find(run: Run, people: Sequence[str], source: str) -> tuple[pl.DataFrame, set[str]]:
    """What `remove` would take, with the unreadable records of their labels; and the hashes to know it all by."""
    case = Case.of(run)
    given, standing = case.evidence.given, [o for o in case.overrides(lambda: extract.embeddings(run)) if not o.removes]
    names = Names(case.images, given, case.rejects, people, lambda: pl.DataFrame(schema.read_table(run.label_map)))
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

    manifest = ingest.manifest(run)
    content = content_column(schema.column_names(manifest.locations[0])) or ""
    hashes = {
        d for shard in manifest.take(np.flatnonzero(removed), [content]) for d in content_digests(shard).to_pylist()
    }
    hashes |= {name_hash("key", *row) for row in found.select("source", "key").iter_rows()}
    hashes |= {name_hash("label", *row) for row in emptied.iter_rows()}
    return found.rename({"label": "original_label"}), hashes


def _kind(names: Names, name: str) -> str:
    """A mistyped number must not be taken for a row's key."""
    return (
        "key"
        if ("key", name) in names.known and ("label", name) not in names.known and not name.isdigit()
        else "person"
    )


def _files(run: Run, images: pl.DataFrame) -> pl.Series:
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


def _still_held(run: Run) -> list[str]:
    held = ["the sources, until you delete the images that are listed"]
    if (weights := run.path("retrain")).exists():
        held.append(f"the weights in {weights}, until `dvc repro` has retrained them")
    folder = f"{run.store}/training"
    if any(name.endswith(".safetensors") for name in storage.files_under(folder)):
        held.append(f"the checkpoints of earlier training in {folder}, which you may delete")
    if (path := run.config.merge.overrides) and (lines := verdicts.lines_on_the_forgotten(run, read_lines(path))):
        held.append(
            f"their names in {Path(path)}, line {', '.join(map(str, sorted(lines)))}, and in its history in git"
        )
    if run.project:
        held.append(
            f"DVC's cache and remotes: run `dvc repro`, commit {run.forgotten.name}, then run `dvc gc --workspace`, "
            "with `--cloud` if you have pushed"
        )
    return [*held, "earlier exports and copies of the report, models trained on them, and runs with another store"]
