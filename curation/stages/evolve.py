"""Stage evolve: fit sub-centers to the embeddings, and do all the searching."""

import numpy as np

from curation import schema
from curation.cleaning.cleaner import gather_evidence
from curation.cleaning.prepare import allocate
from curation.data.shards import embedding_matrix
from curation.stages import extract, labels
from curation.stages.run import Run

IMAGES = "images.parquet"


def run(run: Run) -> None:
    manifest, folder = extract.embeddings(run), run.folder("evolve")
    schema.write_table(folder / IMAGES, manifest.read(["source", "key", "label", "norm"]))
    given, norm = labels.original(manifest), manifest.read(["norm"])["norm"].to_numpy()

    vectors, start = np.empty(0), 0
    for shard in map(embedding_matrix, manifest.tables(["embedding"])):
        if not start:
            vectors = allocate(manifest.rows, shard.shape[1], folder)
        vectors[start : start + len(shard)] = shard
        start += len(shard)
    gather_evidence(vectors, norm, given, run.config.evolve, folder).save(folder)
