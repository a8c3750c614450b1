"""Settings of the report stage."""

from dataclasses import dataclass

MAX_CARDS = 300


@dataclass(frozen=True)
class ReportSettings:
    images: bool = True  # false leaves the faces out
    cards: int = 100  # the most that one gallery shows; pictures lose detail as they grow in number

    def __post_init__(self) -> None:
        if not 1 <= self.cards <= MAX_CARDS:
            raise ValueError(f"cards must be from 1 to {MAX_CARDS}")
