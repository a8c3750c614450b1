"""A teacher with no pretrained model: train on the noisy labels, clean them, and train on while that helps.

A teacher memorises its labels, so some images are kept from every round. They alone say how good a teacher is.
"""

import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from curation import cluster
from curation.cleaning.arrays import group_sums, ranks
from curation.cleaning.cleaner import gather_evidence
from curation.cleaning.decide import decide
from curation.cleaning.search import Search
from curation.cleaning.settings import EvolveSettings, MergeSettings
from curation.data.shards import Manifest
from curation.models.hardware import choose_device
from curation.progress import console
from curation.run import Run
from curation.stages import embedding, train
from curation.training.settings import TeacherSettings

UNSEEN_SHARE, MAX_UNSEEN = 0.1, 500_000
MAX_SCORED = 20_000
DRAFT_PURITY = 0.7  # a doubtful image is left out of the next round, so that its label is not learnt any better
MIN_GAIN = 0.02  # of the agreement, relative: less is chance, or not worth a round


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
    centers = group_sums(vectors, np.where(unseen, -1, given), len(labels))
    return float((search.nearest(vectors, rows, centers, labels, 1)[:, 0] == given[rows]).mean())


def _recipe(settings: TeacherSettings, number: int) -> TeacherSettings:
    """How to train one round's teacher. `rounds` plays no part, so a run with more finds these in the store."""
    if settings.augment == "auto" and settings.head != "url":
        settings = replace(settings, augment="strong")  # a wrong label is then much harder to learn by heart
    if number > 1:  # the labels are cleaned, and the network is trained already
        settings = replace(settings, head="plain", margin_warmup_share=0.0, seed=settings.seed + number - 1)
    return replace(settings, rounds=1)


def train_teachers(run: Run, manifest: Manifest, given: np.ndarray, unseen: np.ndarray, out: Path) -> dict[str, Any]:
    """Write the best teacher to `out`, and return what each round came to. Every round cleans the labels as given."""
    settings, runtime = run.config.teacher, run.config.runtime
    search = Search("auto", choose_device(runtime.device))
    label, job = np.where(unseen, -1, given), None
    rounds: list[dict[str, Any]] = []
    kept, score = 1, -1.0
    out.mkdir(parents=True, exist_ok=True)
    with cluster.held(runtime), tempfile.TemporaryDirectory(dir=out) as folder:
        scratch = Path(folder)
        for number in range(1, settings.rounds + 1):
            fit = partial(train.fit, run, _recipe(settings, number), manifest, label, after=job)
            job = fit(scratch)
            vectors, norm = embedding.load(embedding.embed(run, manifest, scratch / "model.onnx"), scratch)
            found = agreement(vectors, given, unseen, search)
            rounds.append({"round": number, "images": int((label >= 0).sum()), "agreement": found})
            console.print(f"Teacher {number} puts {found:.1%} of the images that it has not seen under their label.")
            gain = found > score * (1 + MIN_GAIN)
            if found > score:
                best, kept, score = fit, number, found
            if not gain or number == settings.rounds:
                break
            evidence = gather_evidence(
                vectors, norm, given, EvolveSettings(), device=runtime.device, folder=scratch, unseen=unseen
            )
            # A draft only trains the next teacher, so even a weak one's guesses are followed.
            draft = decide(replace(evidence, weak=False), MergeSettings(purity=DRAFT_PURITY)).label
            label = np.where(unseen, -1, draft)
            if (np.bincount(label[label >= 0]) >= settings.min_images).sum() < 2:
                break
        best(out)  # finished, and in the store
    return {"unseen_images": int(unseen.sum()), "kept_round": kept, "rounds": rounds}
