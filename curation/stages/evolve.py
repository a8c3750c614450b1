"""Stage evolve: fit sub-centers to the embeddings, and do all the searching."""

from functools import partial

from curation import schema, spread
from curation.cleaning.cleaner import gather_evidence
from curation.run import Run
from curation.stages import embedding, extract, labels, teacher

IMAGES = "images.parquet"


def run(run: Run) -> None:
    manifest, folder = extract.embeddings(run), run.folder("evolve")
    schema.write_table(folder / IMAGES, manifest.read(["source", "key", "label", "norm"]))
    given, config = labels.original(manifest), run.config
    evidence = gather_evidence(
        *embedding.load(manifest, folder),
        given,
        config.evolve,
        device=config.runtime.device,
        folder=folder,
        teacher=run.folder("teacher") if teacher.is_trained(run) else None,
        unseen=teacher.unseen(run),
        spread=partial(spread.map_arrays, runtime=config.runtime),
    )
    evidence.save(folder)
