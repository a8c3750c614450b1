"""Cleaning as functions over arrays."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from numpy.typing import ArrayLike

from curation.arrays.search import Search
from curation.arrays.threads import side_by_side
from curation.arrays.vectors import allocate, blocks
from curation.cleaning.constants import MIN_UNSEEN
from curation.cleaning.decide.decisions import Decisions, decide
from curation.cleaning.evidence import Evidence
from curation.cleaning.evolve.published import Head, apply_rules
from curation.cleaning.evolve.rounds import evolve
from curation.cleaning.model.photos import Images, prepare
from curation.cleaning.model.shots import Spread
from curation.cleaning.settings import EvolveSettings, MergeSettings
from curation.data.shards import unit_vectors
from curation.errors import CurationError
from curation.models.hardware import choose_device, keep_freed_memory, release_memory

TrainHead = Callable[[np.ndarray, np.ndarray, EvolveSettings, str], Head | None]  # such as `training.trained.head_for`


@dataclass(frozen=True)
class Workplace:
    """Where the costly work runs. By default, all of it in this process."""

    device: str = "auto"
    scratch: Path | None = None  # takes temporary files
    spread: Spread | None = None  # runs the work within labels
    make_search: Callable[[str, torch.device], Search] = Search

    def search(self, mode: str) -> Search:
        return self.make_search(mode, choose_device(self.device))


def clean(
    embeddings: ArrayLike,
    labels: ArrayLike,
    evolve: EvolveSettings | None = None,
    merge: MergeSettings | None = None,
    *,
    device: str = "auto",
    unseen: np.ndarray | None = None,
    train_head: TrainHead | None = None,
) -> Decisions:
    """Decide the fate of each of N images, from N x D embeddings of any length and N labels of any one type.

    For `unseen`, see `Images`. A published method needs `train_head`.
    """
    embeddings, labels, evolve = np.asarray(embeddings), np.asarray(labels), evolve or EvolveSettings()
    if embeddings.ndim != 2 or labels.shape != embeddings.shape[:1] or not embeddings.size:
        raise CurationError(f"Expected N x D embeddings and N labels, but got {embeddings.shape} and {labels.shape}.")
    if merge and merge.overrides:
        raise CurationError("Overrides name images by their keys, which arrays do not have: clean a table or a file.")
    vectors, norm = allocate(len(labels), embeddings.shape[1], None), np.empty(len(labels), np.float32)

    def scale(block: slice) -> None:
        vectors[block], norm[block] = unit_vectors(embeddings[block])

    list(side_by_side(scale, zip(blocks(len(labels), embeddings.shape[1]))))
    if len(bad := np.flatnonzero(~np.isfinite(norm) | (norm == 0))):
        raise CurationError(f"Embedding {bad[0]} is zero or not finite.")
    images = Images(vectors, norm, np.unique(labels, return_inverse=True)[1], unseen=unseen)
    head = train_head(vectors, images.label, evolve, device) if train_head else None
    return decide(gather_evidence(images, evolve, Workplace(device), head), merge or MergeSettings())


def gather_evidence(
    images: Images, settings: EvolveSettings, place: Workplace | None = None, head: Head | None = None
) -> Evidence:
    """All the costly work, which leaves nothing on the device. A published method needs its `head`."""
    keep_freed_memory()
    place = place or Workplace()
    search = place.search(settings.search)
    if settings.method == "esl":
        photos = prepare(images, search.device, place.scratch, place.spread)
        untested = images.unseen is not None and int(photos.unseen.sum()) < MIN_UNSEEN
        evidence = evolve(photos, settings.rounds, search, untested)
        del photos  # from the GPU
    elif head is None:
        raise ValueError(f"{settings.method} reads a trained head, and none was given")
    else:
        evidence = apply_rules(images.embeddings, images.label, head, settings, search)
    evidence = replace(evidence, graph=replace(evidence.graph, sums=evidence.graph.sums.cpu()))
    release_memory(search.device)
    return evidence
