"""Settings of the evaluate stage."""

from dataclasses import dataclass


@dataclass(frozen=True)
class EvaluateSettings:
    pairs: str | None = None
    images: str | None = None
