"""What evolve hands to merge: everything that took a search to find."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from curation import schema, storage
from curation.cleaning.evolve.agglomerate import Graph
from curation.cleaning.model.calibration import Calibration

PLACEMENT = np.dtype(
    [
        ("subcenter", "i4"),  # of the likeliest person, or -1
        ("probability", "f4"),  # that the image shows that person
        ("similarity", "f4"),  # its cosine to that person's other images
        ("at_home", "f4"),  # probability that it shows the main person of its label
        ("rival", "i4"),  # the sub-center of the likeliest person besides that main one, or -1
        ("rival_probability", "f4"),
    ]
)
LOOKALIKE = np.dtype([("a", "i4"), ("b", "i4"), ("probability", "f4")])  # two images that are in no sub-center
LIFE = np.dtype(
    [
        ("produced", "i4"),  # the round
        ("dropped", "i4"),  # the round, or -1
        ("image", "i4"),  # one that it had when produced
        ("images", "i4"),  # how many it had
    ]
)


@dataclass(frozen=True)
class Evidence:
    """Arrays over the N images are in the order of the input."""

    given: np.ndarray  # N: the original label, dense from 0
    photo: np.ndarray  # N: the image that stands for all copies of this photo
    placement: np.ndarray  # N, PLACEMENT
    graph: Graph  # the S unmerged sub-centers
    rejected: np.ndarray  # S: the sub-centers that are no person
    lives: np.ndarray  # LIFE: the S sub-centers, and then those that did not last
    lookalikes: np.ndarray  # LOOKALIKE
    weak: bool = False  # the teacher cannot be trusted with doubtful cases
    notes: dict[str, Any] = field(default_factory=dict)  # for summary.json

    def save(self, folder: Path) -> None:
        content = vars(self) | vars(self.graph)
        with storage.atomic_write(folder / "evidence.npz") as file:
            np.savez(file, allow_pickle=False, **{k: v for k, v in content.items() if isinstance(v, np.ndarray)})
        calibration = self.graph.calibration and asdict(self.graph.calibration)
        rest = {"calibration": calibration, "weak": self.weak, "notes": self.notes}
        schema.write_json(folder / "evidence.json", rest)

    @classmethod
    def load(cls, folder: Path) -> "Evidence":
        content = schema.read_json(folder / "evidence.json")
        with np.load(folder / "evidence.npz", allow_pickle=False) as file:
            content |= dict(file)
        fit = content.pop("calibration")
        parts = {name: content.pop(name) for name in ("sums", "strengths", "homes", "natives", "edges")}
        return cls(graph=Graph(**parts, calibration=Calibration(**fit) if fit else None), **content)
