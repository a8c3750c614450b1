"""Settings of the report stage."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ReportSettings:
    images: bool = True
