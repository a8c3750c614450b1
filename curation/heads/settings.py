"""Settings of the losses and heads."""

from dataclasses import dataclass, field
from typing import Literal

LossName = Literal["softmax", "sphereface", "cosface", "arcface", "combined", "curricularface", "adaface"]
HeadName = Literal["plain", "evolving", "subcenter", "skh", "esl", "url"]

PAPER_SCALE = 64.0


def require(condition: bool, message: str) -> None:
    if not condition:
        raise ValueError(message)


@dataclass(frozen=True)
class EslSettings:
    """ESL (Ma et al. 2022). μ and σ describe a sub-center's cosine to its images over the last epoch."""

    ignore: bool = True  # leave a negative above μ + ignore_sigmas·σ out of the softmax
    produce: bool = True  # images below μ − produce_sigmas·σ make a new sub-center
    drop: bool = True  # a sub-center with μ ≤ drop_cosine, or under min_images, goes with its images
    merge: bool = True  # join sub-centers whose cosine reaches the larger of their μ + merge_sigmas·σ
    ignore_sigmas: float = 2.0  # λ1
    produce_sigmas: float = 2.0  # λ2
    drop_cosine: float = 0.25  # λ3
    merge_sigmas: float = 3.0  # λ4
    max_merge_cosine: float | None = 0.9  # caps that bar, which on a small set lies above 1; the paper has no cap
    start_share: float = 0.2  # of the steps; nothing evolves or is ignored before
    start_cosine: float = 0.5  # nor while the images' median cosine is under this, until half the steps are done
    min_images: int = 2  # the least that a sub-center is produced from, or survives with
    max_subcenters: int = 8  # a label that has this many produces no more

    def __post_init__(self) -> None:
        require(0 <= self.start_share <= 1, "start_share must be from 0 to 1")
        require(self.max_merge_cosine is None or 0 < self.max_merge_cosine <= 1, "max_merge_cosine must be 0 to 1")
        require(-1 <= self.drop_cosine < 1, "drop_cosine must be from -1 to below 1")
        require(min(self.ignore_sigmas, self.produce_sigmas) >= 0, "ignore_sigmas and produce_sigmas must be 0 or more")
        require(min(self.min_images, self.max_subcenters) >= 1, "min_images and max_subcenters must be at least 1")


@dataclass(frozen=True)
class UrlSettings:
    """URL (Shi et al. 2020). It has its own loss, and no Partial FC."""

    groups: int = 16  # K, the sub-embeddings
    margin: float = 30.0  # taken off the target's logit as it is
    confidence_weight: float = 0.001  # of L_reg
    variation_weight: float = 2.0  # of L_cls
    adversary_weight: float = 2.0  # of L_adv
    yaw_column: str | None = None  # a column of the input, in degrees; 40 or more either way is the pose variation
    attribute_columns: tuple[str, ...] = ()  # true/false or 1/0 columns of the input, each one more variation
    pair_share: float = 0.1  # of the steps, at the end: the confidence alone learns, on pairs of one person

    def __post_init__(self) -> None:
        require(self.groups >= 2, "groups must be at least 2")
        require(0 <= self.pair_share < 1, "pair_share must be from 0 to below 1")
        weights = (self.confidence_weight, self.variation_weight, self.adversary_weight)
        require(min(self.margin, *weights) >= 0, "the margin and the weights must be 0 or more")

    @property
    def columns(self) -> tuple[str, ...]:
        return (self.yaw_column, *self.attribute_columns) if self.yaw_column else self.attribute_columns

    @property
    def variations(self) -> tuple[str, ...]:
        return ("blur", "occlusion", *self.columns)


@dataclass(frozen=True)
class HeadSettings:
    loss: LossName = "adaface"
    head: HeadName = "plain"
    scale: float | None = None  # s; by default the papers' 64 on a large set, and less on a small one
    margin: float | None = None  # the loss's one margin; by default its paper's
    combined_margins: tuple[float, float, float] = (1.0, 0.3, 0.2)  # m1, m2, m3 of the `combined` loss
    subcenters: int = 3  # for each label in the subcenter head, planes in skh, and at the start in esl
    sample_rate: float = 1.0  # Partial FC: the share of labels that a step uses, the batch's own always among them
    noise_filter_cosine: float | None = None  # Partial FC: a negative above this counts as 0; its paper has 0.4
    esl: EslSettings = field(default_factory=EslSettings)
    url: UrlSettings = field(default_factory=UrlSettings)

    def __post_init__(self) -> None:
        require(self.scale is None or self.scale > 0, "scale must be positive")
        require(self.subcenters >= 1, "subcenters must be at least 1")
        require(0 < self.sample_rate <= 1, "sample_rate must be above 0 and at most 1")
        if self.noise_filter_cosine is not None:
            require(0 < self.noise_filter_cosine <= 1, "noise_filter_cosine must be above 0 and at most 1")
        if self.head == "url":
            unused = (self.scale, self.margin, self.noise_filter_cosine)
            require(unused == (None,) * 3 and self.sample_rate == 1, "the url head takes only the `url` settings")
        m1, m2, m3 = self.combined_margins
        require(1 <= m1 <= 2 and 0 <= m2 <= 1 and 0 <= m3 <= 1, "combined_margins must be 1 to 2, 0 to 1 and 0 to 1")
        if self.margin is not None:
            require(self.loss not in ("softmax", "combined"), f"the {self.loss} loss does not take `margin`")
            low = 1 if self.loss == "sphereface" else 0
            require(low <= self.margin <= low + 1, f"the margin of {self.loss} must be {low} to {low + 1}, not degrees")
