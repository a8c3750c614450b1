"""Stage evolve: fit sub-centers to the embeddings, and do all the searching."""

from functools import partial

from curation import schema
from curation.cleaning import evidence_file
from curation.cleaning.cleaner import gather_evidence
from curation.runs import labels
from curation.runs.deciding import IMAGES
from curation.runs.run import Run
from curation.runtime import embedding, spread
from curation.stages import extract, teacher
from curation.training.trained import head_for


def run(run: Run) -> None:
    manifest, folder = extract.embeddings(run), run.path("evolve")
    schema.write_table(folder / IMAGES, manifest.read(["source", "key", "label", "norm"]))
    given, config = labels.original(manifest), run.config
    images = embedding.load(manifest, given, teacher.unseen(run), folder)
    trained = run.path("teacher") if teacher.is_trained(run) else None
    if head := head_for(images.embeddings, given, config.evolve, config.runtime.device, trained):
        head.save(folder)
    evidence = gather_evidence(
        images,
        config.evolve,
        device=config.runtime.device,
        scratch=folder,
        head=head,
        spread=partial(spread.map_arrays, runtime=config.runtime),
    )
    evidence_file.save(evidence, folder)
