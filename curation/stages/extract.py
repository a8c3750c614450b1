"""One embedding shard for each image shard."""

from curation.data.shards import Manifest
from curation.runs import store
from curation.runs.run import MANIFEST_FILE, Run
from curation.runtime import embedding
from curation.stages import ingest, teacher


def _embed(run: Run) -> Manifest:
    manifest = ingest.manifest(run)
    if manifest.kind != "images":
        return manifest
    embed = embedding.embed if teacher.is_trained(run) else embedding.embed_labelled
    return embed(run, manifest, teacher.model_file(run))


def run(run: Run) -> None:
    _embed(run).save(run.path("extract") / MANIFEST_FILE)


def embeddings(run: Run) -> Manifest:
    """This stage's result, in the row order of the ingest stage. Shards that have left the store are made again."""
    if (saved := run.stored("extract")).is_whole():
        return saved
    store.prepare(run)
    return saved if saved.is_whole() else _embed(run)
