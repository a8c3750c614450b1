"""Settings of the evolve and merge stages."""

from dataclasses import dataclass


@dataclass(frozen=True)
class EvolveSettings:
    method: str = "esl"


@dataclass(frozen=True)
class MergeSettings:
    overrides: str | None = None
