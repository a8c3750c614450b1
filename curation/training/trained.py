"""What a trained head has found: its centers, and where it put each image."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
from torch import nn
from torch.nn import functional

from curation import schema
from curation.cleaning.settings import EvolveSettings
from curation.errors import CurationError
from curation.heads.process_group import ProcessGroup
from curation.heads.settings import HeadName
from curation.models import hardware
from curation.training.checkpoint import Checkpoint
from curation.training.loop import Trainer, first_checkpoint
from curation.training.plan import make_plan, trainable
from curation.training.settings import TrainSettings
from curation.training.sources import Embeddings

CENTERS_FILE, ASSIGNMENTS_FILE, EVENTS_FILE = "centers.parquet", "assignments.parquet", "events.parquet"
KIND_KEY = b"curation.head"
HEAD_OF_METHOD: dict[str, HeadName] = {"subcenter": "subcenter", "skh": "skh", "esl-published": "esl"}

EVENTS = pa.schema(
    [
        ("round", pa.int64()),
        ("step", pa.int64()),
        ("kind", pa.string()),
        *((name, pa.int64()) for name in ("subcenter", "label", "other_subcenter", "other_label", "images")),
        ("score", pa.float32()),
        ("threshold", pa.float32()),
    ]
)


@dataclass(frozen=True)
class TrainedHead:
    """S centers and N images. Labels are numbered as the caller numbered them."""

    kind: str  # plain, evolving, subcenter, skh, esl or url
    centers: np.ndarray  # S x D, unit length, sorted by label; in skh, row i is in plane i % subcenters
    center_labels: np.ndarray  # S
    center_ids: np.ndarray  # S: the names that `events` uses
    subcenters: np.ndarray  # N: the image's row of `centers` when it was last trained on; -1 if it has none
    cosines: np.ndarray  # N: to that center, at that time
    dropped: np.ndarray  # N: by the head. An image with no sub-center that is not dropped was never trained on
    events: pa.Table

    @classmethod
    def of(cls, state: Checkpoint, labels: np.ndarray, names: np.ndarray) -> "TrainedHead":
        """`labels` and `names` are what `plan.trainable` gave at the start."""
        events = [
            {**event, **{key: names[event[key]] for key in ("label", "other_label") if event[key] is not None}}
            for event in state.position.events
        ]
        return cls(
            kind=state.origin["settings"]["head"],
            centers=functional.normalize(state.centers.vectors, dim=1).numpy(),
            center_labels=names[state.evolver.get("homes", state.centers.labels).numpy()],
            center_ids=state.centers.ids.numpy(),
            subcenters=state.images.subcenters.numpy(),
            cosines=state.images.cosines.numpy(),
            dropped=(labels >= 0) & (state.images.labels.numpy() < 0),
            events=pa.Table.from_pylist(events, EVENTS),
        )

    def save(self, folder: Path, **columns: pa.ChunkedArray | np.ndarray) -> None:
        """`columns` say more of each image."""
        vectors = pa.FixedSizeListArray.from_arrays(pa.array(self.centers.ravel()), self.centers.shape[1])
        centers = {"id": self.center_ids, "label": self.center_labels, "center": vectors}
        schema.write_table(folder / CENTERS_FILE, pa.table(centers, metadata={KIND_KEY: self.kind}))
        images = {"subcenter": self.subcenters, "cosine": self.cosines, "dropped": self.dropped, **columns}
        schema.write_table(folder / ASSIGNMENTS_FILE, pa.table(images))
        schema.write_table(folder / EVENTS_FILE, self.events)

    @classmethod
    def load(cls, folder: Path) -> "TrainedHead | None":
        """The head in a training run's folder, if it has one."""
        if not (folder / CENTERS_FILE).is_file():
            return None
        centers, images = schema.read_table(folder / CENTERS_FILE), schema.read_table(folder / ASSIGNMENTS_FILE)
        return cls(
            kind=centers.schema.metadata[KIND_KEY].decode(),
            centers=centers["center"].combine_chunks().flatten().to_numpy().reshape(len(centers), -1),
            center_labels=centers["label"].to_numpy(),
            center_ids=centers["id"].to_numpy(),
            subcenters=images["subcenter"].to_numpy(),
            cosines=images["cosine"].to_numpy(),
            dropped=images["dropped"].to_numpy(),
            events=schema.read_table(folder / EVENTS_FILE),
        )


def fit_head(embeddings: np.ndarray, labels: np.ndarray, settings: TrainSettings, device: str = "auto") -> TrainedHead:
    """Train a head alone, on N x D frozen embeddings with int64 labels; -1 leaves an image out."""
    if settings.head == "url":
        raise CurationError("The url head learns from images, not from frozen embeddings.")
    labels, names = trainable(labels, settings.min_images)
    plan, network = make_plan(settings, labels), nn.Identity()
    start = first_checkpoint(network, embeddings.shape[1], labels, plan, {})
    trainer = Trainer(network, Embeddings(embeddings), plan, start, ProcessGroup(hardware.choose_device(device)))
    trainer.run()
    return TrainedHead.of(trainer.checkpoint(), labels, names)


def head_for(
    vectors: np.ndarray,
    given: np.ndarray,
    settings: EvolveSettings,
    device: str = "auto",
    teacher: TrainedHead | None = None,
) -> TrainedHead | None:
    """The head that a published method reads: the teacher's if it is of that kind, or else one trained on `vectors`."""
    if (kind := HEAD_OF_METHOD.get(settings.method)) is None:
        return None
    if teacher and teacher.kind == kind:
        return teacher
    training = TrainSettings(head=kind, loss="arcface", epochs=settings.head_epochs)
    return fit_head(vectors, given.astype(np.int64), training, device)
