"""How good a cleaning is, where the truth is known."""

from typing import Any

import numpy as np

from curation.arrays.grouping import cells, find, lookup, pair_codes
from curation.cleaning.cleaner import clean
from curation.cleaning.decide.decisions import Decisions
from curation.cleaning.settings import EvolveSettings, MergeSettings
from curation.data.noise import KINDS, Noise
from curation.data.noisy_embeddings import plant_embeddings
from curation.errors import CurationError
from curation.schema import Action
from curation.training.trained import head_for

REPAIRS = {
    "flip": Action.RELABEL,
    "outlier": Action.DROP,
    "shared": Action.SPLIT,
    "split": Action.MERGE,
    "junk": Action.DROP,
    "placeholder": Action.DROP,
    "failed_crop": Action.DROP,
}


def _overlap(label: np.ndarray, identity: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """For each image, the size of: its person in its label; its label; its person; its label's main person."""
    person = np.unique(identity, return_inverse=True)[1]
    owner, who, count = cells(label, person)
    both = lookup(count, find(pair_codes(owner, who), pair_codes(label, person)), 0)
    most = np.zeros(label.max() + 1, int)
    np.maximum.at(most, owner, count)
    return both, lookup(np.bincount(owner, count), label, 0), np.bincount(person)[person], lookup(most, label, 0)


def label_error(label: np.ndarray, identity: np.ndarray, among: np.ndarray | bool = True) -> float:
    """1 − BCubed F1 of integer labels, -1 for dropped, against true identities of any type.

    Keeping a wrong image costs precision and dropping a good one costs recall. An image alone in its label is of no
    use to training and counts as dropped; a person with one image is a stranger, and is not missed.
    The means are taken over the images `among`.
    """
    both, in_label, of_person, _ = _overlap(label, identity)
    kept, known = (in_label > 1) & among, (of_person > 1) & among
    if not kept.any() or not known.any():
        return float(kept.any() or known.any())
    precision, recall = (both[kept] / in_label[kept]).mean(), (kept * both / of_person)[known].mean()
    return float(1 - 2 * precision * recall / (precision + recall))


def right_changes(decisions: Decisions, given: np.ndarray, identity: np.ndarray) -> np.ndarray:
    """For each image, whether a change to it is right.

    A drop is right if the image did not show its label's main person. Any other change is right if the image's person
    holds most of its new label.
    """
    both, _, _, most = _overlap(given, identity)
    belonged = (both == most) & (both > 1)
    both, in_label, _, _ = _overlap(decisions.label, identity)
    return np.where(decisions.did(Action.DROP), ~belonged, 2 * both > in_label)


def right_actions(label: np.ndarray, identity: np.ndarray) -> np.ndarray:
    """For each image, whether it is where it belongs, which is what `confidence` is the probability of.

    Beside others, most of those must show its person. Dropped or alone, its person must have no label in the result.
    """
    both, in_label, _, _ = _overlap(label, identity)
    with_own = (in_label > 1) & (2 * (both - 1) > in_label - 1)
    return np.where(in_label > 1, with_own, ~np.isin(identity, identity[with_own]))


def measure(
    embeddings: np.ndarray,
    identity: np.ndarray,
    noise: Noise,
    seed: int = 0,
    evolve: EvolveSettings | None = None,
    merge: MergeSettings | None = None,
    device: str = "auto",
    unseen: np.ndarray | None = None,
) -> dict[str, Any]:
    """Take `identity` as the truth, plant noise in it, clean, and score the result.

    A kind's recall is the share of its images that were repaired: strangers dropped, others back with most of their
    own person. Its precision is that of the action that repairs it. A share of nothing is None.

    A teacher that was trained on these images knows most of them by heart. The cleaner is then fitted on those that are
    `unseen`, as in a run, and they are scored apart.
    """
    try:
        vectors, planted = plant_embeddings(embeddings, identity, noise, seed)
    except ValueError as error:
        raise CurationError(f"Cannot measure on this set: {error}.") from error
    (rows, given, kind), truth = planted, planted.truth(identity)
    unseen = None if unseen is None else unseen[rows] & (rows >= 0)
    decisions = clean(vectors, given, evolve, merge, device=device, unseen=unseen, train_head=head_for)
    both, in_label, of_person, _ = _overlap(decisions.label, truth)
    repaired = np.where(of_person > 1, 2 * both > np.maximum(in_label, of_person), in_label <= 1)
    right, changed = right_changes(decisions, given, truth), ~decisions.did(Action.KEEP)

    def share(flags: np.ndarray) -> float | None:
        return float(flags.mean()) if len(flags) else None

    kinds = {
        name: {
            "planted": int((kind == number).sum()),
            "action": str(REPAIRS[name]),
            "precision": share(right[decisions.did(REPAIRS[name])]),
            "recall": share(repaired[kind == number]),
        }
        for number, name in enumerate(KINDS)
        if name not in ("placeholder", "failed_crop") or getattr(noise, name)
    }

    def errors(among: np.ndarray) -> dict[str, float]:
        before, after = (label_error(label, truth, among) for label in (given, decisions.label))
        return {"images": int(among.sum()), "error_before": before, "error_after": after}

    return {
        **errors(np.ones(len(rows), bool)),
        "withheld": None if unseen is None else errors(unseen),
        "changes": int(changed.sum()),
        "changes_right": share(right[changed]),
        "kinds": kinds,
    }
