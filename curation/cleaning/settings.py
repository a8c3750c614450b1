"""Settings of the evolve and merge stages."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class EvolveSettings:
    method: Literal["esl", "esl-published", "subcenter", "skh"] = "esl"  # where the sub-centers come from
    shared_names: bool | Literal["auto"] = "auto"  # whether a name in two sources is one label. auto: the faces tell
    rounds: int = 4  # rounds of merging and reassigning, for `esl`
    search: Literal["auto", "exact", "approximate"] = "auto"  # auto: approximate for large sets only
    head_epochs: int = 20  # of a head that a published method has to train on the frozen embeddings
    max_angle_degrees: float = 75  # `subcenter` and `skh` drop an image that is further from its dominant center
    merge_angle_degrees: float = 45  # `skh` joins dominant centers that are closer

    def __post_init__(self) -> None:
        if self.rounds < 3 or self.head_epochs < 1:
            raise ValueError("rounds must be at least 3, and head_epochs at least 1")
        if not (0 <= self.max_angle_degrees <= 180 and 0 <= self.merge_angle_degrees <= 180):
            raise ValueError("angles must be from 0 to 180 degrees")


@dataclass(frozen=True)
class MergeSettings:
    threshold: float = 0.5  # two sub-centers join when they are one person with more than this probability
    purity: float = 0.5  # an image is kept when it shows its person with at least this probability
    weak_confidence: float = 0.99  # with a weak teacher, the probability that any change needs
    overrides: str | None = None  # a CSV file of verdicts that the result must obey
    previous: str | None = None  # `last`, or an earlier label map or run, whose people keep their numbers and names

    def __post_init__(self) -> None:
        if not (0 < self.threshold < 1 and 0 < self.weak_confidence < 1):
            raise ValueError("threshold and weak_confidence are probabilities above 0 and below 1")
        if not 0 <= self.purity < 1:
            raise ValueError("purity is a probability from 0 to below 1")
