"""Stage evolve: fit sub-centers to the embeddings, and do all the searching."""

from pathlib import Path

import numpy as np

from curation import schema
from curation.cleaning.cleaner import gather_evidence
from curation.cleaning.prepare import allocate
from curation.data.shards import Manifest, embedding_matrix
from curation.stages import extract, labels
from curation.stages.run import Run

IMAGES = "images.parquet"


def load(manifest: Manifest, scratch: Path | None = None) -> tuple[np.ndarray, np.ndarray]:
    """The unit vectors of a manifest as one matrix, on disk if it is large, and the lengths that they had."""
    vectors, start = np.empty(0), 0
    for shard in map(embedding_matrix, manifest.tables(["embedding"])):
        if not start:
            vectors = allocate(manifest.rows, shard.shape[1], scratch)
        vectors[start : start + len(shard)] = shard
        start += len(shard)
    return vectors, manifest.read(["norm"])["norm"].to_numpy()


def run(run: Run) -> None:
    manifest, folder = extract.embeddings(run), run.folder("evolve")
    schema.write_table(folder / IMAGES, manifest.read(["source", "key", "label", "norm"]))
    given, config = labels.original(manifest), run.config
    evidence = gather_evidence(
        *load(manifest, folder),
        given,
        config.evolve,
        device=config.runtime.device,
        folder=folder,
        teacher=run.folder("teacher"),
    )
    evidence.save(folder)
