"""Settings of the evolve and merge stages."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class EvolveSettings:
    method: Literal["esl", "esl-published", "subcenter", "skh"] = "esl"  # where the sub-centers come from
    rounds: int = 6  # rounds of merging and reassigning, for `esl`
    search: Literal["auto", "exact", "approximate"] = "auto"  # auto: approximate for large sets only

    def __post_init__(self) -> None:
        if self.rounds < 1:
            raise ValueError("rounds must be at least 1")


@dataclass(frozen=True)
class MergeSettings:
    threshold: float = 0.5  # two sub-centers join when they are one person with more than this probability
    purity: float = 0.5  # an image is kept when it shows its person with at least this probability
    overrides: str | None = None  # a CSV file of verdicts that the result must obey

    def __post_init__(self) -> None:
        if not 0 < self.threshold < 1:
            raise ValueError("threshold is a probability above 0 and below 1")
        if not 0 <= self.purity < 1:
            raise ValueError("purity is a probability from 0 to below 1")
