"""The evolving head: a plain head whose people, and the images that count for them, the cleaner decides anew.

The cleaner reads a running average of the network's weights, with no augmentation. The features that the steps
themselves compute are too noisy for it, and an image that rests has none.
"""

import copy
from collections import deque
from collections.abc import Iterable
from dataclasses import replace
from itertools import chain

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim.swa_utils import get_ema_multi_avg_fn

from curation.arrays.vectors import allocate
from curation.cleaning.model import photos
from curation.data.shards import unit_vectors
from curation.heads.centers import Centers
from curation.heads.evolution import Event, Images
from curation.heads.process_group import ProcessGroup
from curation.training.drafts import Draft, follow, make_draft
from curation.training.loader import Stream

MEMORY_SHARE = 0.02  # of the run's steps: how far back the average reaches


def _collect(features: Iterable[Tensor], label: np.ndarray) -> photos.Images:
    """The cleaner's input, from batches of features."""
    norm, done = np.empty(len(label), np.float32), 0
    for batch in features:
        if not done:
            vectors = allocate(len(label), batch.shape[1], None)
        block = slice(done, done + len(batch))
        vectors[block], norm[block] = unit_vectors(batch.numpy())
        done = block.stop
    return photos.Images(vectors, norm, label)


class Evolver(nn.Module):
    """What a run with this head keeps besides the centers. Every worker holds the same."""

    given: Tensor  # N: the labels at the start
    weight: Tensor  # N: how often an image is drawn
    homes: Tensor  # the given label of each center

    def __init__(self, network: nn.Module, given: Tensor, saved: dict[str, Tensor]) -> None:
        super().__init__()
        self.average = copy.deepcopy(network).requires_grad_(False).eval()
        first = {"given": given.clone(), "weight": (given >= 0).float(), "homes": torch.arange(int(given.max()) + 1)}
        for name, value in first.items():
            self.register_buffer(name, saved.get(name, value))
        if saved:
            self.load_state_dict(saved)

    @property
    def rows(self) -> Tensor:
        """The images that the cleaner decides on."""
        return (self.given >= 0).nonzero()[:, 0]

    def observe(self, network: nn.Module, step: int, steps: int) -> None:
        """Take a step, counted from 1, into the average."""
        mine, theirs = (
            [tensor for tensor in chain(module.parameters(), module.buffers()) if tensor.is_floating_point()]
            for module in (self.average, network)
        )
        if mine:
            get_ema_multi_avg_fn(1 - 1 / max(1, min(MEMORY_SHARE * steps, step / 2)))(mine, theirs, step)

    def draw(self, seed: int, epoch: int) -> np.ndarray:
        """An epoch's rows: as many as at the start, each as often as its weight says, to within one time."""
        count, ends = len(self.rows), self.weight.double().cumsum(0).numpy()
        offset = np.random.default_rng((seed, Stream.WEIGHTS, epoch)).random()
        return np.searchsorted(ends, (np.arange(count) + offset) * (ends[-1] / count), side="right")

    def draft(self, features: Iterable[Tensor], share_done: float, workers: ProcessGroup) -> Draft:
        """From the features of `rows`, in batches. The first worker alone keeps them and cleans."""
        if workers.rank == 0:
            draft = make_draft(_collect(features, self.given[self.rows].numpy()), share_done, str(workers.device))
        else:
            [batch] = deque(features, maxlen=1)  # every worker has its part of each batch to embed
            draft = Draft(self.given[:0], self.weight[:0], self.homes[:0], batch[:0])
        return Draft(**{name: workers.concatenate(part) for name, part in vars(draft).items()})

    def adopt(
        self, draft: Draft, centers: Centers, images: Images, next_id: int
    ) -> tuple[Centers, Images, list[Event]]:
        """The table of centers and the images' labels from now on."""
        rows, labels = self.rows, torch.full_like(self.given, -1)
        centers, events = follow(draft, centers, images.labels[rows].numpy(), self.homes.numpy(), next_id)
        if (images.subcenters < 0).all():  # no step has been taken, so the centers are still random
            centers = replace(centers, vectors=draft.directions * centers.vectors.norm(dim=1, keepdim=True))
        labels[rows], self.weight[rows], self.homes = draft.person, draft.weight, draft.homes
        return centers, Images(labels, labels.clone(), images.cosines), events
