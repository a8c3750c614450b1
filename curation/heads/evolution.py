"""ESL's produce, drop and merge (Ma et al. 2022), as one round between two epochs."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import networkx as nx
import torch
from torch import Tensor
from torch.nn import functional

from curation.heads.centers import Centers
from curation.heads.process_group import ProcessGroup
from curation.heads.settings import EslSettings

SEARCH_ROWS = 2048  # a side of one block of cosines between sub-centers
MAX_DROPPED_SHARE = 0.5
LATEST_START_SHARE = 0.5


@dataclass(frozen=True)
class Images:
    """What training last knew of each of N images."""

    labels: Tensor  # -1: left out, or dropped
    subcenters: Tensor  # a row of the table of centers; -1: not in training, or not yet seen
    cosines: Tensor  # to that row

    @classmethod
    def unseen(cls, labels: Tensor) -> "Images":
        return cls(labels, torch.full_like(labels, -1), torch.zeros(len(labels)))


@dataclass(frozen=True)
class Event:
    kind: str  # produce, drop or merge
    subcenter: int  # by id: the new one, the dropped one, or one end of an edge
    label: int
    other_subcenter: int | None  # the parent of a new one, or the other end
    other_label: int | None
    images: int
    score: float  # a mean cosine, or the edge's cosine
    threshold: float


@dataclass(frozen=True)
class Statistics:
    """For each sub-center, the number of its images and the mean and deviation of their cosines."""

    count: Tensor
    mean: Tensor
    deviation: Tensor

    @classmethod
    def of(cls, images: Images, subcenters: int) -> "Statistics":
        rows = images.subcenters[images.subcenters >= 0]
        cosines = images.cosines[images.subcenters >= 0].double()
        count = rows.bincount(minlength=subcenters)
        mean = rows.bincount(cosines, subcenters) / count.clamp(min=1)
        variance = rows.bincount((cosines - mean[rows]) ** 2, subcenters) / count.clamp(min=1)
        return cls(count, mean.float(), variance.sqrt().float())

    def above(self, sigmas: float) -> Tensor:
        """μ + sigmas·σ; infinite where under two images leave σ unknown."""
        return torch.where(self.count >= 2, self.mean + sigmas * self.deviation, torch.inf)


def is_due(images: Images, settings: EslSettings, share_done: float) -> bool:
    """Whether a round follows the epoch that has just ended."""
    live = images.labels >= 0
    if share_done < settings.start_share or (images.subcenters[live] < 0).any():
        return False
    return share_done >= LATEST_START_SHARE or bool(images.cosines[live].median() >= settings.start_cosine)


class Round:
    """Changes its own copy of the table and the images. Every worker runs it, on the same values."""

    def __init__(self, centers: Centers, images: Images, settings: EslSettings, next_id: int) -> None:
        self.centers, self.settings, self.next_id = centers, settings, next_id
        self.images = Images(images.labels.clone(), images.subcenters.clone(), images.cosines.clone())
        self.statistics = Statistics.of(images, len(centers.ids))
        # The row that takes over each row's images, or -1. Rows added in this round are neither dropped nor merged.
        self.heir = torch.arange(len(centers.ids))
        self.events: list[Event] = []

    def _log(self, kind: str, row: int, other: int | None, images: int, score: float, threshold: float) -> None:
        ids, labels = self.centers.ids, self.centers.labels
        other_id, other_label = (None, None) if other is None else (int(ids[other]), int(labels[other]))
        self.events.append(
            Event(kind, int(ids[row]), int(labels[row]), other_id, other_label, images, score, threshold)
        )

    def _doomed(self) -> Tensor:
        loose = self.statistics.mean <= self.settings.drop_cosine
        return loose | (self.statistics.count < self.settings.min_images)

    def would_drop_most(self) -> bool:
        """Then the head has yet to learn, and a low μ says nothing about the labels."""
        count = self.statistics.count
        return bool(count[self._doomed()].sum() > MAX_DROPPED_SHARE * count.sum())

    def produce(self, embed: Callable[[Tensor], Tensor]) -> None:
        """`embed` gives the features of some images under the network as it is now."""
        known, rows = self.statistics, self.images.subcenters
        limit = known.mean - self.settings.produce_sigmas * known.deviation
        low = ((rows >= 0) & (self.images.cosines < limit[rows])).nonzero()[:, 0]
        parents, sizes = rows[low].unique(return_counts=True)
        order = sizes.argsort(descending=True, stable=True)  # the largest groups get a label's free places
        room = (self.settings.max_subcenters - self.centers.labels.bincount()).tolist()
        chosen = []
        for parent, size, label in zip(
            *(column[order].tolist() for column in (parents, sizes, self.centers.labels[parents])), strict=True
        ):
            if size >= self.settings.min_images and room[label] > 0:
                room[label] -= 1
                chosen.append(parent)
        if not chosen:
            return
        parents = torch.tensor(sorted(chosen))
        low = low[torch.isin(rows[low], parents)]
        child = torch.searchsorted(parents, rows[low])
        features = functional.normalize(embed(low), dim=1)
        directions = functional.normalize(
            features.new_zeros(len(parents), features.shape[1]).index_add(0, child, features)
        )
        # A center's length sets how fast it turns, so a new one takes its parent's.
        vectors = directions * self.centers.vectors[parents].norm(dim=1, keepdim=True)
        first = len(self.centers.ids)
        self.centers = self.centers.extended(Centers.of(vectors, self.centers.labels[parents], self.next_id))
        self.next_id += len(parents)
        sizes = child.bincount()
        means = child.bincount(self.images.cosines[low]) / sizes
        for index, parent in enumerate(parents.tolist()):
            self._log("produce", first + index, parent, int(sizes[index]), float(means[index]), float(limit[parent]))
        self.images.subcenters[low] = first + child
        self.images.cosines[low] = torch.linalg.vecdot(features, directions[child])

    def drop(self) -> None:
        doomed = self._doomed().nonzero()[:, 0]
        sizes = Statistics.of(self.images, len(self.centers.ids)).count
        for row in doomed.tolist():
            self._log("drop", row, None, int(sizes[row]), float(self.statistics.mean[row]), self.settings.drop_cosine)
        self.heir[doomed] = -1

    def merge(self, workers: ProcessGroup) -> None:
        limit = self.statistics.above(self.settings.merge_sigmas)
        if self.settings.max_merge_cosine is not None:
            limit = torch.where(limit.isfinite(), limit.clamp(max=self.settings.max_merge_cosine), limit)
        candidates = ((self.heir >= 0) & (limit <= 1)).nonzero()[:, 0]
        units = functional.normalize(self.centers.vectors[candidates], dim=1)
        pairs = _close_pairs(units, limit[candidates], workers)
        edges, cosines = candidates[pairs].tolist(), torch.linalg.vecdot(units[pairs[:, 0]], units[pairs[:, 1]])
        for (a, b), cosine in zip(edges, cosines.tolist(), strict=True):
            self._log("merge", b, a, int(self.statistics.count[b]), cosine, float(limit[[a, b]].max()))
        if edges:
            self.centers = replace(self.centers, vectors=self.centers.vectors.clone())
            self.centers = replace(self.centers, velocity=self.centers.velocity.clone())
        for component in nx.connected_components(nx.Graph(edges)):
            rows = torch.tensor(sorted(component))  # the table is sorted by label, so the first has the smallest
            vectors = self.centers.vectors[rows]
            direction = functional.normalize(functional.normalize(vectors, dim=1).mean(0), dim=0)
            self.centers.vectors[rows[0]] = direction * vectors.norm(dim=1).mean()
            self.centers.velocity[rows[0]] = self.centers.velocity[rows].mean(0)
            self.heir[rows] = rows[0].item()

    def finish(self) -> tuple[Centers, Images]:
        """The new table, sorted by label, and the images renumbered to match."""
        rows = torch.arange(len(self.centers.ids))
        heir = torch.cat([self.heir, rows[len(self.heir) :]])
        kept = rows[heir == rows]
        kept = kept[self.centers.labels[kept].argsort(stable=True)]
        centers = self.centers.take(kept)
        place = torch.full((len(rows) + 1,), -1)  # the extra entry sends -1 to -1
        place[kept] = torch.arange(len(kept))
        subcenters = place[torch.cat([heir, place[-1:]])[self.images.subcenters]]
        images = Images(torch.where(subcenters >= 0, centers.labels[subcenters], -1), subcenters, self.images.cosines)
        if self.settings.ignore:
            centers = replace(centers, ignore_above=Statistics.of(images, len(kept)).above(self.settings.ignore_sigmas))
        return centers, images


def _close_pairs(units: Tensor, limit: Tensor, workers: ProcessGroup) -> Tensor:
    """Pairs a < b, in order, whose cosine reaches both their limits. The workers share the search."""
    units, limit = units.to(workers.device), limit.to(workers.device)
    found = [torch.empty((0, 2), dtype=torch.int64, device=workers.device)]
    for top in range(workers.rank * SEARCH_ROWS, len(units), workers.size * SEARCH_ROWS):
        for left in range(top, len(units), SEARCH_ROWS):
            a, b = slice(top, top + SEARCH_ROWS), slice(left, left + SEARCH_ROWS)
            pairs = (units[a] @ units[b].T >= torch.maximum(limit[a, None], limit[b])).nonzero()
            pairs += torch.tensor([top, left], device=workers.device)
            found.append(pairs[pairs[:, 0] < pairs[:, 1]])
    pairs = workers.concatenate(torch.cat(found))
    return pairs[(pairs[:, 0] * len(units) + pairs[:, 1]).argsort()]
