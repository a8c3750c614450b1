"""Settings of the extract stage."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ExtractSettings:
    mirror: bool = True
    precision: str = "auto"
