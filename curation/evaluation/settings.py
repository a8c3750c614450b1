"""Settings of the evaluate stage."""

from dataclasses import dataclass


@dataclass(frozen=True)
class EvaluateSettings:
    pairs: str | None = None  # the benchmark: a pairs file, a .bin pack, or a folder of people, IJB, or probes
    images: str | None = None  # the folder of aligned crops that a pairs file refers to
    baseline: bool = False  # also train on the original labels, and score both models

    def __post_init__(self) -> None:
        if self.images and not self.pairs:
            raise ValueError("images is the folder of a pairs file: set pairs too")
