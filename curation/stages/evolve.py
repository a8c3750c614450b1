"""Stage evolve: fit sub-centers to the embeddings, and do all the searching."""

from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl

from curation import schema
from curation.cleaning import evidence_file, shared_names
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
    settings: EvolveSettings, teachers: TrainedHead | None, given: shared_names.Labels, images: Images, place: Workplace
) -> tuple[Evidence, TrainedHead | None]:
    if teachers is None:  # a teacher's head has learnt each source's labels apart
        images = replace(images, label=shared_names.join(images.embeddings, given, settings.shared_names))
    head = head_for(images.embeddings, images.label, settings, place.device, teachers)
    return shared_names.part_namesakes(gather_evidence(images, settings, place, head), given.of_image), head


def _described(images: pl.DataFrame, given: np.ndarray) -> shared_names.Labels:
    one_each = images.select("source", "label")[np.unique(given, return_index=True)[1]]
    source, name = one_each.select(pl.all().rank("dense").cast(pl.Int64) - 1).to_numpy().T
    return shared_names.Labels(given, source, name)


def run(run: Run) -> None:
    manifest, folder = extract.embeddings(run), run.path("evolve")
    schema.write_table(folder / IMAGES, images := manifest.read(["source", "key", "label", "norm"]))
    given, config = labels.original(manifest), run.config
    reads_head = config.evolve.method in HEAD_OF_METHOD and teacher.is_trained(run)
    teachers = TrainedHead.load(run.path("teacher")) if reads_head else None
    work = partial(_evolve, config.evolve, teachers, _described(pl.DataFrame(images), given))
    del images
    load = label_guard.guarded(run, manifest, partial(embedding.load, manifest, given, teacher.unseen(run)))
    evidence, head = searching.run_on_images(work, load, config.runtime, folder)
    if head:
        head.save(folder)
    evidence_file.save(evidence, folder)
