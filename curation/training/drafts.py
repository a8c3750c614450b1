"""What the evolving head trains on: the cleaner's answer under the network as it is, and the centers that follow."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from curation.arrays.grouping import commonest, lookup, means, totals, without_singles
from curation.arrays.vectors import group_sums, unit
from curation.cleaning.cleaner import Workplace, gather_evidence
from curation.cleaning.decide.decisions import decide
from curation.cleaning.model.photos import Images
from curation.cleaning.settings import EvolveSettings, MergeSettings
from curation.heads.centers import Centers
from curation.heads.evolution import Event

PURITY = 0.7  # a more doubtful image rests, so that its label is not learnt any better
MERGE_CAUTION = 8  # log-odds against a merge across labels at the start, falling to none: training confirms any merge
ROUNDS = 3


@dataclass(frozen=True)
class Draft:
    """N images of S people."""

    person: Tensor  # N: dense from 0 in the order of `homes`, or -1
    weight: Tensor  # N: the probability that the image shows that person
    homes: Tensor  # S: the given label that most of a person's images have
    directions: Tensor  # S x D: of their mean feature


def make_draft(images: Images, share_done: float, device: str) -> Draft:
    """Always from the labels as given, so that a later and better network can undo any decision."""
    evidence = gather_evidence(images, EvolveSettings(rounds=ROUNDS), Workplace(device))
    edges = evidence.graph.edges.copy()
    edges["prior"] -= MERGE_CAUTION * (1 - share_done)
    # Only training reads a draft, so even a weak network's guesses are followed.
    cautious = replace(evidence, graph=replace(evidence.graph, edges=edges), fit=None)
    decisions = decide(cautious, MergeSettings(purity=PURITY))
    found = without_singles(decisions.label)
    homes = commonest(found, images.label, found.max() + 1)
    order = np.argsort(homes, kind="stable")[(homes < 0).sum() :]
    number = np.full(len(homes), -1)
    number[order] = np.arange(len(order))
    person = lookup(number, found)
    sums, sizes = group_sums(images.embeddings, person, len(order)), torch.from_numpy(totals(person, len(order)))
    directions = unit(sums / sizes[:, None] - sums.sum(0) / sizes.sum())
    weight = np.where(person >= 0, decisions.confidence, 0)
    return Draft(torch.from_numpy(person), torch.from_numpy(weight), torch.from_numpy(homes[order]), directions)


def follow(
    draft: Draft, centers: Centers, before: np.ndarray, homes: np.ndarray, next_id: int
) -> tuple[Centers, list[Event]]:
    """A center for each person of the draft. `before` is each image's row of `centers`, and `homes` each row's label.

    Where a row and a person have most of each other's images, the person keeps that row, with its momentum.
    """
    after, people = draft.person.numpy(), len(draft.homes)
    heir, origin = commonest(before, after, len(homes)), commonest(after, before, people)
    kept = lookup(heir, origin) == np.arange(people)
    fresh = torch.from_numpy(np.flatnonzero(~kept))
    # A center's length sets how fast it turns, so a new one takes the usual length.
    produced = Centers.of(draft.directions[fresh] * centers.vectors.norm(dim=1).median(), fresh, next_id)
    rows = np.where(kept, origin, len(homes) + np.cumsum(~kept) - 1)
    table = replace(centers.extended(produced).take(torch.from_numpy(rows)), labels=torch.arange(people))

    old = _People(centers.ids.numpy(), homes, before, heir)
    new = _People(table.ids.numpy(), draft.homes.numpy(), after, origin)
    ended, weight = ~np.isin(np.arange(len(homes)), origin[kept]), draft.weight.numpy()
    return table, [
        *_events("produce", new, ~kept, old, weight),
        *_events("drop", old, ended & (heir < 0), new, weight),
        *_events("merge", old, ended & (heir >= 0), new, weight),
    ]


@dataclass(frozen=True)
class _People:
    """The centers on one side of a round: before it, or after."""

    ids: np.ndarray
    homes: np.ndarray
    of_image: np.ndarray
    counterpart: np.ndarray  # the center on the other side that has most of its images, or -1

    def named(self, row: int) -> tuple[int, int]:
        return int(self.ids[row]), int(self.homes[row])


def _events(kind: str, own: _People, chosen: np.ndarray, others: _People, weight: np.ndarray) -> Iterator[Event]:
    sizes, scores = totals(own.of_image, len(chosen)), means(own.of_image, len(chosen), weight)
    for row in np.flatnonzero(chosen).tolist():
        other, home = others.named(own.counterpart[row]) if own.counterpart[row] >= 0 else (None, None)
        yield Event(kind, *own.named(row), other, home, int(sizes[row]), float(scores[row]), PURITY)
