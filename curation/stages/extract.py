"""One embedding shard for each image shard."""

from curation.data.shards import Manifest
from curation.runs.run import MANIFEST_FILE, Run
from curation.runtime import embedding
from curation.stages import ingest, teacher


def run(run: Run) -> None:
    manifest = ingest.manifest(run)
    if manifest.kind == "images":
        manifest = embedding.embed(run, manifest, teacher.model_file(run))
    manifest.save(run.folder("extract") / MANIFEST_FILE)


def embeddings(current: Run) -> Manifest:
    """This stage's result, in the row order of the ingest stage. Shards that have left the store are rebuilt."""
    if not current.manifest("extract").is_whole():
        run(current)
    return current.manifest("extract")
