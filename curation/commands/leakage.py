"""Find the people of a finished run who are also in a benchmark, and write the overrides that take them out."""

from collections.abc import Iterable
from dataclasses import replace
from itertools import compress
from pathlib import Path

import networkx as nx
import numpy as np
import polars as pl

from curation.arrays.search import Search
from curation.arrays.vectors import group_sums
from curation.cleaning.decide.override_file import Sheet, spellings
from curation.data.settings import IngestSettings
from curation.data.shards import Manifest, embedding_matrix
from curation.errors import CurationError
from curation.evaluation import packs, pairs
from curation.models.hardware import choose_device
from curation.review.leakage import MIN_MARGIN, agreement, best_matches
from curation.review.wording import plural
from curation.runs import draft, labels, private, ties
from curation.runs.results import Results
from curation.runs.run import Run
from curation.runs.verdicts import adopt
from curation.runtime import embedding
from curation.runtime.gpus import device_here
from curation.stages import extract, ingest, teacher


def find(run: Run, benchmark: str, images: str | None = None, min_margin: float = MIN_MARGIN) -> pl.DataFrame:
    """A row for each person who is in both, surest first: `identity`, `images`, `benchmark_person`, `cosine`, `margin`.

    `benchmark` is a .bin pack, a pairs file with its folder of `images`, or any input with a label for each person.
    """
    own = extract.embeddings(run)
    label = labels.cleaned(own, run.label_map)
    people = _sums(own, label)
    with private.scratch() as scratch:
        other = _embed(run, _as_source(benchmark, images, scratch), scratch)
        person = labels.original(other)
        names = pl.DataFrame(other.read(["label"]))["label"].gather(np.unique(person, return_index=True)[1])
        sought = _sums(other, person)
    if sought.shape[1] != people.shape[1]:
        raise CurationError(f"{benchmark} has {sought.shape[1]} values to an embedding, and the run {people.shape[1]}.")
    if agreement(sought, np.bincount(person)) < agreement(people, np.bincount(label[label >= 0])) / 3:
        raise CurationError(f"The images under a label of {benchmark} are not one person: it needs a label for each.")
    match, cosine, margin = best_matches(
        people, sought, Search("exact", choose_device(device_here(run.config.runtime)))
    )
    kept = Results(run).label_map.drop_nulls("label").group_by("label", "identity").len("images").collect()
    found = (
        kept.sort("label")
        .drop("label")
        .with_columns(benchmark_person=names.gather(match), cosine=cosine, margin=margin)
    )
    return found.filter(pl.col("margin") >= min_margin).sort("margin", "identity", descending=[True, False])


def _sums(manifest: Manifest, label: np.ndarray) -> np.ndarray:
    """The sum of each label's embeddings, read a shard at a time."""
    sums, start = np.empty(0), 0
    for vectors in map(embedding_matrix, manifest.tables(["embedding"])):
        if not start:
            sums = np.zeros((label.max() + 2, vectors.shape[1]), np.float32)  # the last row takes label -1
        present, group = np.unique(label[start : start + len(vectors)], return_inverse=True)
        sums[present] += group_sums(vectors, group, len(present)).numpy()
        start += len(vectors)
    return sums[:-1]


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


def _embed(run: Run, source: str, scratch: Path) -> Manifest:
    """The benchmark through the run's own teacher. Nothing of it enters the run's store."""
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
        return manifest
    if not has_model:
        raise CurationError(
            f"{run.out} was cleaned from embeddings, so it has no model for the benchmark's images: "
            "give the benchmark as embeddings too (`curation embed`, with the same model)."
        )
    return embedding.embed(reading, manifest, teacher.model_file(run))


def describe(found: pl.DataFrame) -> str:
    lines = [
        f"People who seem to be in the benchmark: {len(found):,}, with {plural(int(found['images'].sum()), 'image')}."
    ]
    for identity, images, person, cosine, margin in found.iter_rows():
        lines.append(
            f"  {identity} ({plural(images, 'image')}) matches {person}: cosine {cosine:.2f}, margin {margin:.2f}"
        )
    return "\n".join(lines)


def remove(run: Run, found: pl.DataFrame, file: Path) -> None:
    """Add the verdicts that take these people out to `file`, which from now on is the run's overrides.

    A new file starts as a copy of the run's. `remove` takes a whole label, so someone who is the main person of no
    label is named by their most typical image instead.
    """
    results, wanted = Results(run), pl.col("identity").is_in(found["identity"].to_list())
    whole = results.identities.filter(wanted)
    rest = results.label_map.filter(wanted).join(whole, "identity", how="anti")
    rest = rest.sort("similarity", "key").unique("identity", keep="last")
    source = pl.col("source") if len(results.sources) > 1 else pl.lit("")
    verdicts = pl.concat(
        rows.select(verdict=pl.lit(verdict), a=name, source_a=source).sort("a", "source_a").collect()
        for rows, verdict, name in ((whole, "remove", "original_label"), (rest, "remove_person", "key"))
    )
    with draft.locked(run):
        run, sheet = adopt(run, file), Sheet(file)
        said = {
            (line.verdict, a, line.cells["source_a"].strip())
            for line in sheet.lines()
            for a in spellings(line.cells["a"])
        }
        for verdict in verdicts.iter_rows(named=True):
            if tuple(verdict.values()) not in said:
                sheet.add(verdict)
        sheet.save()
        ties.tie_to_last_run(run)
