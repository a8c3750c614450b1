"""The network that a training run starts from, and the centers of the people whom it has been trained on before."""

from dataclasses import dataclass

import numpy as np
import pyarrow.compute as pc
import torch

from curation import schema
from curation.arrays.grouping import cells, commonest, lookup, ranks, totals
from curation.data.shards import Manifest
from curation.heads.centers import Centers
from curation.models import backbones, loading, locating
from curation.models.face import FaceModel
from curation.training.job import CHECKPOINT_FILE, MODEL_FILE
from curation.training.settings import TrainSettings
from curation.training.trained import ASSIGNMENTS_FILE, TrainedHead


def starting_model(settings: TrainSettings) -> tuple[FaceModel, str]:
    """The model, and a name that differs whenever it does."""
    if settings.start_from:
        path = locating.locate(settings.start_from)
        return loading.load_trainable(path), f"{path.name} ({locating.digest(path)})"
    with torch.random.fork_rng([]):
        torch.manual_seed(settings.seed)
        return backbones.build(settings.backbone, settings.image_size, settings.dimension), settings.backbone


@dataclass(frozen=True)
class KnownPeople:
    """K centers of an earlier head, sorted by the label that each now belongs to."""

    centers: np.ndarray  # K x D
    labels: np.ndarray  # K
    images: np.ndarray  # K: how many each had

    def put_into(self, centers: Centers) -> None:
        """A label with fewer rows than it had centers takes those that had the most images."""
        own, order = centers.labels.numpy(), np.lexsort((-self.images, self.labels))
        kept = np.sort(order[ranks(self.labels) < np.bincount(own)[self.labels]])
        rows = np.searchsorted(own, self.labels[kept]) + ranks(self.labels[kept])
        centers.vectors[rows] = torch.from_numpy(self.centers[kept])


def known_people(settings: TrainSettings, manifest: Manifest, labels: np.ndarray) -> KnownPeople | None:
    """None unless `start_from` is the model of a training run, beside its head. `labels` are what `trainable` gave.

    People are recognised by the images that both runs have, since a number may have passed to someone else.
    """
    if not settings.start_from or settings.head == "evolving":  # which starts at the centers of the people it finds
        return None
    if (path := locating.locate(settings.start_from)).name not in (MODEL_FILE, CHECKPOINT_FILE):
        return None
    file = path.with_name(ASSIGNMENTS_FILE)
    if (
        not file.is_file()
        or schema.FILE_DIGEST not in schema.column_names(file)
        or not (head := TrainedHead.load(path.parent))
    ):
        return None
    then = schema.read_table(file, [schema.FILE_DIGEST, "label"])
    row = pc.index_in(manifest.digests(), then[schema.FILE_DIGEST].combine_chunks()).fill_null(-1).to_numpy()
    earlier, people = lookup(then["label"].to_numpy(), row), int(labels.max()) + 1
    # An earlier person goes to the label that has most of their images, unless that has more of someone else's.
    old, new, count = cells(earlier, labels)
    counted = totals(earlier, int(then["label"].to_numpy().max()) + 1)
    heir, most = np.full(len(counted), -1), 2 * count > counted[old]
    heir[old[most]] = new[most]
    label = heir[head.center_labels]
    kept = np.flatnonzero(lookup(commonest(labels, earlier, people), label) == head.center_labels)
    kept = kept[np.argsort(label[kept], kind="stable")]
    return KnownPeople(head.centers[kept], label[kept], totals(head.subcenters, len(head.centers))[kept])
