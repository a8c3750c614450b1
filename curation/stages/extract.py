"""One embedding shard for each image shard."""

from curation.data.shards import Manifest
from curation.stages import embedding, ingest, teacher
from curation.stages.run import Run


def run(run: Run) -> None:
    manifest = ingest.manifest(run)
    if manifest.kind == "images":
        manifest = embedding.embed(run, manifest, teacher.model_file(run))
    manifest.save(run.folder("extract") / "manifest.json")


def embeddings(current: Run) -> Manifest:
    """This stage's result, in the row order of the ingest stage. Shards that have left the store are rebuilt."""
    path = current.folder("extract") / "manifest.json"
    if not Manifest.load(path, current.store).is_whole():
        run(current)
    return Manifest.load(path, current.store)
