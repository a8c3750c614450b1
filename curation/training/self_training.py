"""A teacher with no pretrained model: train on the noisy labels, clean them, and train on while that helps.

A teacher memorises its labels, so some images are kept from every round. They alone say how good a teacher is.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from curation.arrays.grouping import ranks
from curation.arrays.search import Search
from curation.arrays.vectors import group_sums
from curation.cleaning.cleaner import Workplace, gather_evidence
from curation.cleaning.decide.decisions import decide
from curation.cleaning.model.photos import Images
from curation.cleaning.settings import EvolveSettings, MergeSettings
from curation.progress import console
from curation.training.job import Job
from curation.training.settings import TeacherSettings

UNSEEN_SHARE, MAX_UNSEEN = 0.1, 500_000
MAX_SCORED = 20_000
DRAFT_PURITY = 0.7  # a doubtful image is left out of the next round, so that its label is not learnt any better
MIN_GAIN = 0.02  # of the agreement, relative: less is chance, or not worth a round


@dataclass(frozen=True)
class Teacher:
    job: Job
    publish: Callable[[Path], object]  # writes its files into a folder
    examine: Callable[[Callable[[Images, Workplace], Any]], Any]  # runs a function on its embeddings of every image


# Trains on the labels, going on from an earlier teacher.
Teach = Callable[[TeacherSettings, np.ndarray, Teacher | None], Teacher]


def choose_unseen(given: np.ndarray) -> np.ndarray:
    """A random tenth of the images, leaving each label two to train on."""
    rng = np.random.default_rng(0)
    order = np.lexsort((rng.random(len(given)), given))
    spare = rng.permutation(order[ranks(given[order]) >= 2])
    return np.isin(np.arange(len(given)), spare[: min(round(UNSEEN_SHARE * len(given)), MAX_UNSEEN)])


def agreement(vectors: np.ndarray, given: np.ndarray, unseen: np.ndarray, search: Search) -> float:
    """The share of unseen images whose nearest label is their own. Noise lowers it alike for every teacher."""
    rows = np.flatnonzero(unseen)
    if not len(rows):
        return 0.0
    rows, labels = rows[:: 1 + len(rows) // MAX_SCORED], np.arange(given.max() + 1)
    centers = group_sums(vectors, np.where(unseen, -1, given), len(labels), device=search.device)
    return float((search.nearest(vectors, rows, centers, labels, 1)[:, 0] == given[rows]).mean())


def _recipe(settings: TeacherSettings, number: int) -> TeacherSettings:
    """How to train one round's teacher. `rounds` plays no part, so a run with more finds these in the store."""
    if settings.augment == "auto" and settings.head != "url":
        settings = replace(settings, augment="strong")  # a wrong label is then much harder to learn by heart
    if number > 1:  # the labels are cleaned, and the network is trained already
        settings = replace(settings, head="plain", margin_warmup_share=0.0, seed=settings.seed + number - 1)
    return replace(settings, rounds=1)


def _judge(unseen: np.ndarray, bar: float, images: Images, place: Workplace) -> tuple[float, np.ndarray | None]:
    """A teacher's agreement and, if that is above the bar, its cleaned labels."""
    found = agreement(images.embeddings, images.label, unseen, place.search("auto"))
    if found <= bar:
        return found, None
    evidence = gather_evidence(images, EvolveSettings(), place)
    # A draft only trains the next teacher, so even a weak one's guesses are followed.
    return found, decide(replace(evidence, fit=None), MergeSettings(purity=DRAFT_PURITY)).label


def train_teachers(
    settings: TeacherSettings, given: np.ndarray, unseen: np.ndarray, teach: Teach
) -> tuple[Teacher, dict[str, Any]]:
    """The best teacher, and what each round came to. Every round cleans the labels as given."""
    label, teacher = np.where(unseen, -1, given), None
    rounds: list[dict[str, Any]] = []
    kept, score = 1, -1.0
    for number in range(1, settings.rounds + 1):
        teacher = teach(_recipe(settings, number), label, teacher)
        bar = score * (1 + MIN_GAIN) if number < settings.rounds else np.inf
        found, draft = teacher.examine(partial(_judge, unseen, bar))
        rounds.append({"round": number, "images": int((label >= 0).sum()), "agreement": found})
        console.print(f"Teacher {number} puts {found:.1%} of the images that it has not seen under their label.")
        if found > score:
            best, kept, score = teacher, number, found
        if draft is None:
            break
        label = np.where(unseen, -1, draft)
        if (np.bincount(label[label >= 0]) >= settings.min_images).sum() < 2:
            break
    return best, {"unseen_images": int(unseen.sum()), "kept_round": kept, "rounds": rounds}
