"""Stage evolve: fit sub-centers to the embeddings, and do all the searching."""

from functools import partial

from curation import schema
from curation.cleaning import evidence_file
from curation.cleaning.cleaner import Workplace, gather_evidence
from curation.cleaning.evidence import Evidence
from curation.cleaning.model.photos import Images
from curation.cleaning.settings import EvolveSettings
from curation.runs import label_guard, labels
from curation.runs.deciding import IMAGES
from curation.runs.run import Run
from curation.runtime import embedding, searching
from curation.stages import extract, teacher
from curation.training.trained import HEAD_OF_METHOD, TrainedHead, head_for


def _evolve(
    settings: EvolveSettings, teachers: TrainedHead | None, images: Images, place: Workplace
) -> tuple[Evidence, TrainedHead | None]:
    head = head_for(images.embeddings, images.label, settings, place.device, teachers)
    return gather_evidence(images, settings, place, head), head


def run(run: Run) -> None:
    manifest, folder = extract.embeddings(run), run.path("evolve")
    schema.write_table(folder / IMAGES, manifest.read(["source", "key", "label", "norm"]))
    given, config = labels.original(manifest), run.config
    reads_head = config.evolve.method in HEAD_OF_METHOD and teacher.is_trained(run)
    work = partial(_evolve, config.evolve, TrainedHead.load(run.path("teacher")) if reads_head else None)
    load = label_guard.guarded(run, manifest, partial(embedding.load, manifest, given, teacher.unseen(run)))
    evidence, head = searching.run_on_images(work, load, config.runtime, folder)
    if head:
        head.save(folder)
    evidence_file.save(evidence, folder)
