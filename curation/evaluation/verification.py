"""Verification scores from embeddings: of listed pairs, or of all pairs among labelled images."""

import logging
from dataclasses import replace

import numpy as np

from curation.arrays.vectors import dots
from curation.errors import CurationError
from curation.evaluation.roc import Scores, Tally, groups_of

DISTANCE_THRESHOLDS = np.arange(0, 4, 0.01)  # on the squared distance between unit vectors
MAX_IMAGES = 20_000  # 200 million pairs
MAX_IMAGES_PER_PERSON = 100
BLOCK_VALUES = 4_000_000


def unit(embeddings: np.ndarray) -> np.ndarray:
    vectors = np.asarray(embeddings, np.float32)
    if not np.isfinite(vectors).all():
        raise CurationError("Cannot score embeddings that are not finite.")
    return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-30)


def fold_accuracies(scores: np.ndarray, same: np.ndarray, folds: int) -> np.ndarray:
    """LFW's protocol: the accuracy on each contiguous fold, at the threshold that is best on the others."""
    correct, sizes = [], []
    for distances, truth in zip(np.array_split(2 - 2 * scores, folds), np.array_split(same, folds), strict=True):
        accepted, wrongly = (np.searchsorted(np.sort(distances[side]), DISTANCE_THRESHOLDS) for side in (truth, ~truth))
        correct.append(accepted + (~truth).sum() - wrongly)
        sizes.append(len(truth))
    chosen = (np.sum(correct, axis=0) - correct).argmax(1)
    return np.array(correct)[np.arange(folds), chosen] / sizes


def _dealt(same: np.ndarray) -> np.ndarray:
    """An order in which each fold has its share of both kinds of pair. LFW's folds keep their pairs."""
    place = np.empty(len(same))
    for kind in (same, ~same):
        place[kind] = (np.arange(kind.sum()) + 0.5) / max(kind.sum(), 1)
    return np.lexsort((~same, place))


def score_pairs(
    embeddings: np.ndarray,
    pairs: np.ndarray,
    same: np.ndarray,
    people: np.ndarray | None = None,
    folds: int | None = None,
    nearest: bool = False,
) -> Scores:
    """Score P x 2 `pairs` of rows, of which `same` marks the genuine ones.

    `people` gives each row's person, for the bootstrap, which otherwise draws pairs. With `folds`, accuracy follows
    LFW's protocol. For `nearest`, see `Tally.scores`.
    """
    vectors = unit(embeddings)
    scores = dots(vectors, pairs[:, 0], vectors, pairs[:, 1])
    accuracy = {}
    if folds and len(pairs) > 1:
        order = _dealt(same)
        accuracies = fold_accuracies(scores[order], same[order], min(folds, len(pairs)))
        accuracy = {"accuracy": float(accuracies.mean()), "accuracy_std": float(accuracies.std())}
    if same.all() or not same.any():
        if not accuracy:
            raise CurationError("Verification needs both genuine and impostor pairs.")
        logging.getLogger(__name__).warning("The pairs are all of one kind: no TAR, and the accuracy says little.")
        return Scores(accuracy | {"genuine_pairs": int(same.sum()), "impostor_pairs": int((~same).sum())}, [])
    groups = groups_of(np.arange(len(pairs))).repeat(2).reshape(-1, 2) if people is None else groups_of(people)[pairs]
    tally = Tally(scores[same], groups[same, 0], groups.max() + 1)
    for start in range(0, len(pairs), BLOCK_VALUES):
        rows = start + np.flatnonzero(~same[start : start + BLOCK_VALUES])
        tally.add_impostors(scores[rows], *groups[rows].T)
    result = tally.scores(nearest)
    return replace(result, metrics=result.metrics | accuracy | {"bootstrap_by": "pair" if people is None else "person"})


def sample_identities(labels: np.ndarray) -> np.ndarray:
    """The rows that `score_identities` scores, each person's together: all of them, up to its limits.

    Past those, a seeded draw of images and of people, with those who have several images first. Embedding only these
    rows gives the same figures for less work.
    """
    random = np.random.default_rng(0)
    _, people, counts = np.unique(labels, return_inverse=True, return_counts=True)
    turn = random.permutation(len(counts)) + len(counts) * (counts == 1)
    rows = np.lexsort((random.permutation(len(people)), turn[people]))
    turns = turn[people[rows]]
    return rows[np.arange(len(rows)) - np.searchsorted(turns, turns) < MAX_IMAGES_PER_PERSON][:MAX_IMAGES]


def score_identities(embeddings: np.ndarray, labels: np.ndarray) -> Scores:
    """Score every pair among the N x D `embeddings`; two rows with equal `labels` are a genuine pair."""
    if len(embeddings) != len(labels):
        raise CurationError(f"There are {len(embeddings)} embeddings for {len(labels)} labels.")
    rows = sample_identities(np.asarray(labels))
    _, people = np.unique(np.asarray(labels)[rows], return_inverse=True)
    if len(rows) == 0 or not 1 < people.max() + 1 < len(rows):
        raise CurationError("Verification needs at least two people, and two images of one of them.")
    vectors, groups = unit(embeddings[rows]), groups_of(people)
    firsts = [np.flatnonzero(people[:-gap] == people[gap:]) for gap in range(1, np.bincount(people).max())]
    genuine = np.concatenate([np.column_stack([first, first + gap]) for gap, first in enumerate(firsts, 1)])
    tally = Tally(dots(vectors, genuine[:, 0], vectors, genuine[:, 1]), groups[genuine[:, 0]], groups.max() + 1)
    step = max(1, BLOCK_VALUES // len(rows))
    for start in range(0, len(rows), step):
        first, second = np.nonzero(np.triu(people[start : start + step, None] != people[start:]))
        scores = (vectors[start : start + step] @ vectors[start:].T)[first, second]
        tally.add_impostors(scores, groups[start + first], groups[start + second])
    result = tally.scores()
    counts = {"images": len(rows), "people": int(people.max()) + 1, "bootstrap_by": "person"}
    return replace(result, metrics=result.metrics | counts)
