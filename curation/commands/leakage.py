"""Find the people of a finished run who are also in a benchmark, and write the overrides that take them out."""

from collections.abc import Iterable
from dataclasses import dataclass, fields, replace
from itertools import compress
from pathlib import Path

import networkx as nx
import numpy as np
import polars as pl
import torch

from curation.arrays.grouping import best_of, means, ranks, totals
from curation.arrays.search import Search
from curation.arrays.vectors import group_sums
from curation.cleaning.constants import CLEAR_SIGMAS, SAMPLE_PHOTOS
from curation.cleaning.model.photos import Images, prepare, quality_of
from curation.cleaning.model.sampling import sample
from curation.cleaning.model.scores import ScoreModel
from curation.cleaning.model.space import Whitening
from curation.data.settings import IngestSettings
from curation.data.shards import Manifest, embedding_matrix
from curation.errors import CurationError
from curation.evaluation import packs, pairs
from curation.models.hardware import choose_device
from curation.review import cards, leaks, pictures
from curation.review.answers import Remove
from curation.review.book import Book
from curation.review.catalog import Catalog
from curation.review.leakage import SURE_FROM, People, matches
from curation.review.wording import percent, plural
from curation.runs import draft, labels, private
from curation.runs.results import Results
from curation.runs.run import Run
from curation.runs.verdicts import adopt
from curation.runtime import embedding
from curation.runtime.gpus import device_here
from curation.stages import extract, ingest, teacher

FOUND = ["identity", "images", "benchmark_person", "cosine", "probability", "same_name", "status"]
LISTED = 30  # doubtful ones, in the terminal


def find(run: Run, benchmark: str, images: str | None = None) -> pl.DataFrame:
    """The columns in FOUND for each person who is or may be in both, surest first. The review app gets them too.

    `benchmark` is a .bin pack, a pairs file with its folder of `images`, or any input with a label for each person.
    """
    catalog = Catalog(run)
    with private.scratch() as scratch:
        read, embedded = _embed(run, _as_source(benchmark, images, scratch), scratch)
        given = labels.original(embedded)
        names = pl.DataFrame(embedded.read(["label"]))["label"].gather(np.unique(given, return_index=True)[1])
        found = _compare(catalog, embedded, given, names, benchmark)
        found = found.with_columns(
            benchmark_person=names.gather(found["other"]), faces=_faces(read, given, found["other"])
        )
    person, kept = found["person"].to_numpy(), np.flatnonzero(catalog.person >= 0)
    typical = kept[best_of(catalog.person[kept], catalog.similarity[kept], len(catalog.identity))[person]]
    is_sure = pl.col("probability") > (run.config.merge.weak_confidence if _is_weak(run) else SURE_FROM)
    found = found.with_columns(
        *catalog.names[typical].select("source", "key"),
        *catalog.people[person].select("identity", "images"),
        status=pl.when(is_sure).then(pl.lit(leaks.SURE)).otherwise(pl.lit(leaks.DOUBTFUL)),
    )
    found = leaks.record(catalog, Path(benchmark).name, found).filter(pl.col("status") != leaks.DISMISSED)
    return found.select(FOUND).sort(~is_sure, ~pl.col("same_name"), -pl.col("probability"), "identity")


def _is_weak(run: Run) -> bool:
    return bool((Results(run).summary["teacher"] or {}).get("weak"))


def _compare(catalog: Catalog, other: Manifest, given: np.ndarray, names: pl.Series, benchmark: str) -> pl.DataFrame:
    """The labels of removed people take part, so that the rest are judged alike before and after a removal."""
    own, people = extract.embeddings(catalog.run), len(catalog.identity)
    if not people:
        raise CurationError(f"{catalog.run.label_map} keeps no image.")
    person, main = catalog.person.astype(np.int64), catalog.main.copy()
    gone, number = np.unique(catalog.given[~catalog.shown], return_inverse=True)
    person[~catalog.shown] = people + number
    main[gone] = np.where(main[gone] < 0, people + np.arange(len(gone)), main[gone])
    called = pl.DataFrame({"person": main, "name": catalog.labels["original_label"]}).filter(pl.col("person") >= 0)

    space = _Space.fit(own, person, catalog.results.summary["teacher"] or {})
    if (width := embedding_matrix(next(other.tables(["embedding"]))).shape[1]) != len(space.whitening.mean):
        raise CurationError(f"{benchmark} has {width} values to an embedding, and the run {len(space.whitening.mean)}.")
    ours, theirs = (
        space.people(own, person, called),
        space.people(other, given, names.to_frame("name").with_row_index("person")),
    )
    if theirs.agreement < ours.agreement / 3:
        raise CurationError(f"The images under a label of {benchmark} are not one person: it needs a label for each.")
    search = Search("exact", choose_device(device_here(catalog.run.config.runtime)))
    return matches(ours, theirs, space.scores, search).filter(pl.col("person") < people)


@dataclass(frozen=True)
class _Space:
    """How the cleaner saw the run's embeddings."""

    whitening: Whitening
    norms: np.ndarray  # of a sample, against which quality is measured
    scores: ScoreModel

    @classmethod
    def fit(cls, manifest: Manifest, person: np.ndarray, fitted: dict[str, float]) -> "_Space":
        """The scores are fitted on the cleaned labels where the run's method left none."""
        rows = np.argsort(person, kind="stable")[(person < 0).sum() :]
        rows = np.sort(rows[sample(person[rows], np.ones(len(rows), bool))])
        tables = list(manifest.take(rows, ["embedding", "norm"]))
        vectors, norms = (
            np.concatenate(list(map(read, tables)))
            for read in (embedding_matrix, lambda table: table["norm"].to_numpy())
        )
        label, names = np.unique(person[rows], return_inverse=True)[1], [field.name for field in fields(ScoreModel)]
        if fitted.keys() >= set(names):
            scores = ScoreModel(*(fitted[name] for name in names))
        else:
            scores = prepare(Images(vectors, norms, label), torch.device("cpu"), None, None).scores
        whitening = Whitening.fit(
            torch.from_numpy(vectors).float(), int(label.max()) + 1, manifest.rows > SAMPLE_PHOTOS
        )
        return cls(whitening, norms, scores)

    def people(self, manifest: Manifest, person: np.ndarray, names: pl.DataFrame) -> People:
        """Read a shard at a time."""
        count, start = int(person.max()) + 1, 0
        sums = torch.zeros(count + 1, self.whitening.matrix.shape[1])  # the last row takes person -1
        for vectors in map(embedding_matrix, manifest.tables(["embedding"])):
            present, group = np.unique(person[start : start + len(vectors)], return_inverse=True)
            sums[present] += group_sums(
                self.whitening.apply(vectors, np.arange(len(vectors)), None), group, len(present)
            )
            start += len(vectors)
        norms = np.r_[self.norms, manifest.read(["norm"])["norm"].to_numpy()]
        quality = quality_of(np.log(norms), np.arange(len(norms)) < len(self.norms))[len(self.norms) :]
        quality = means(person, count, quality.clip(-CLEAR_SIGMAS, CLEAR_SIGMAS))
        return People(sums[:-1], totals(person, count).astype(np.float32), quality.astype(np.float32), names)


def _faces(manifest: Manifest, person: np.ndarray, wanted: pl.Series) -> pl.Series:
    """A few thumbnails of each wanted person of the benchmark, if it has images."""
    rows = np.flatnonzero(np.isin(person, wanted.to_numpy()) & manifest.has_images)
    rows = rows[np.argsort(person[rows], kind="stable")]
    faces: dict[int, list[bytes]] = {number: [] for number in wanted}
    for row, content in pictures.read(manifest, rows[ranks(person[rows]) < cards.FACES]):
        faces[person[row]].append(pictures.thumbnail(content, *pictures.DETAIL[0]))
    return pl.Series([faces[number] for number in wanted], dtype=pl.List(pl.Binary))


def _as_source(benchmark: str, images: str | None, scratch: Path) -> str:
    """Packs and pair lists are rewritten as an input that ingest reads."""
    path = Path(benchmark).expanduser()
    if path.suffix.lower() == ".bin":
        encoded, same = packs.read_pack(path)
        first: dict[bytes, str] = {}
        keys = [first.setdefault(image, f"image {number}") for number, image in enumerate(encoded)]
        content = {key: image for image, key in first.items()}
        person = _people(keys, same)
    elif images:
        listed, _ = pairs.read_pairs(path)
        keys = [name for pair in listed for name in pair.images]
        files = pairs.find_images(keys, path, Path(images).expanduser())
        content = {key: file.read_bytes() for key, file in files.items()}
        person = _people(keys, [pair.same for pair in listed])
        for pair in listed:
            person.update(zip(pair.images, pair.people or (), strict=False))
    else:
        return benchmark
    table = pl.DataFrame({"key": [*content], "label": [person[key] for key in content], "image": [*content.values()]})
    table.write_parquet(source := scratch / f"{path.stem}.parquet")
    return str(source)


def _people(keys: list[str], same: Iterable[bool]) -> dict[str, str]:
    """`keys` come in pairs. Images that genuine pairs link are one person, who is named after one of them."""
    graph = nx.empty_graph(keys)
    graph.add_edges_from(compress(zip(keys[::2], keys[1::2], strict=True), same))
    return {key: name for person in nx.connected_components(graph) for name in [min(person)] for key in person}


def _embed(run: Run, source: str, scratch: Path) -> tuple[Manifest, Manifest]:
    """The benchmark as read, and through the run's own teacher. Nothing of it enters the run's store."""
    has_model = run.manifest("ingest").kind == "images"
    settings = IngestSettings(
        detector=run.config.ingest.detector, labels="unchecked", prefer="images" if has_model else "embeddings"
    )
    config = replace(
        run.config, sources=(source,), ingest=settings, runtime=replace(run.config.runtime, store=None, address=None)
    )
    try:
        ingest.run(reading := Run(config, scratch / "run"))
    except CurationError as error:
        raise CurationError(f"{error}\nIf the benchmark is a pairs file, name its folder with --images.") from error
    manifest = ingest.manifest(reading)
    if manifest.kind == "embeddings":
        return manifest, manifest
    if not has_model:
        raise CurationError(
            f"{run.out} was cleaned from embeddings, so it has no model for the benchmark's images: "
            "give the benchmark as embeddings too (`curation embed`, with the same model)."
        )
    return manifest, embedding.embed(reading, manifest, teacher.model_file(run))


def describe(run: Run, found: pl.DataFrame) -> str:
    sure, doubtful = (found.filter(status=status) for status in (leaks.SURE, leaks.DOUBTFUL))
    lines = ["The teacher is too weak to rule anyone out: try a better face model."] * _is_weak(run)
    for rows, title, most in ((sure, "Surely", len(sure)), (doubtful, "Perhaps", LISTED)):
        if len(rows):
            people = "1 person" if len(rows) == 1 else f"{len(rows):,} people"
            lines += [f"{title} in the benchmark: {people}, with {plural(int(rows['images'].sum()), 'image')}."]
            lines += [
                f"  {identity} ({plural(images, 'image')}) matches {person}: {percent(probability)} likely, "
                f"cosine {cosine:.2f}" + ", the same name" * same_name
                for identity, images, person, cosine, probability, same_name, _ in rows.head(most).iter_rows()
            ]
            lines += [f"  ... and {len(rows) - most:,} more"] * (len(rows) > most)
    if len(doubtful):
        lines += ["The set is not clear until the doubtful ones are settled: see Leakage in `curation review`."]
    return "\n".join(lines) or "Nobody in the set was found in the benchmark."


def remove(run: Run, found: pl.DataFrame, file: Path) -> None:
    """Add the verdicts that take the sure ones out to `file`, which from now on is the run's overrides.

    A new file starts as a copy of the run's.
    """
    with draft.locked(run):
        catalog = Catalog(adopt(run, file))
        people = [catalog.number[identity] for identity in found.filter(status=leaks.SURE)["identity"]]
        (book := Book(catalog, file, extract.embeddings)).refresh()
        if (plan := book.plan(Remove(np.array(people, int)))).replaced:
            lines = ", ".join(str(book.standing[entry].line) for entry in plan.replaced)
            raise CurationError(
                f"{file}, line {lines}: these keep photos of people to be removed. Take them out first."
            )
        if plan.added:
            book.write(plan)
