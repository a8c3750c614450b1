"""Settings of the training loop."""

from dataclasses import dataclass
from typing import Literal

from curation.heads.settings import HeadName, HeadSettings, require

BackboneName = Literal["auto", "small", "mobilefacenet", "ir18", "ir34", "ir50", "ir100"]


@dataclass(frozen=True)
class TrainSettings(HeadSettings):
    """What is `auto` or left empty is chosen from the size of the set, and written to training.json."""

    backbone: BackboneName = "auto"
    start_from: str | None = None  # a model whose network and weights training starts from, in place of a backbone
    image_size: int | None = None  # the backbone's input, in pixels; by default its own
    dimension: int | None = None  # of the backbone's embedding; by default its own
    freeze_batch_norm: bool = False  # keep the running statistics, and use them in training
    min_images: int = 2  # labels with fewer images are left out
    epochs: int | None = None
    steps: int | None = None  # if given, `epochs` is not used
    batch_size: int | None = None  # over all workers
    rounds: int = 7  # the most times that the cleaner changes the evolving head
    optimizer: Literal["auto", "sgd", "muon"] = "auto"  # muon moves the backbone's matrices, and SGD the rest
    learning_rate: float | None = None  # the peak
    warmup_share: float = 0.1  # of the steps
    margin_warmup_share: float | None = None  # of the steps, over which the margin grows from nothing
    decay_shares: tuple[float, ...] = ()  # divide the rate by 10 at these shares of the steps; with none, cosine decay
    momentum: float = 0.9
    weight_decay: float = 5e-4
    max_gradient_norm: float | None = 5.0  # of the backbone
    augment: Literal["auto", "none", "mirror", "adaface", "mild", "strong", "url"] = "auto"  # all but none mirror
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    compile: bool = False  # the backbone, with torch.compile, which needs a compiler and takes minutes to start
    seed: int = 0
    checkpoint_steps: int | None = None  # steps between checkpoints

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("min_images", "epochs", "steps", "rounds", "checkpoint_steps"):
            require(getattr(self, name) is None or getattr(self, name) >= 1, f"{name} must be at least 1")
        for name in ("learning_rate", "max_gradient_norm"):
            require(getattr(self, name) is None or getattr(self, name) > 0, f"{name} must be positive")
        if self.start_from:
            built = (self.backbone, self.image_size, self.dimension)
            require(built == ("auto", None, None), "start_from sets the backbone, image_size and dimension itself")
        require(self.batch_size is None or self.batch_size >= 2, "batch_size must be at least 2")
        shares = (self.warmup_share, self.margin_warmup_share or 0, *self.decay_shares)
        require(all(0 <= share <= 1 for share in shares), "shares of the steps must be from 0 to 1")
        require(0 <= self.momentum < 1, "momentum must be from 0 to below 1")
        require(self.weight_decay >= 0 and self.seed >= 0, "weight_decay and seed must be 0 or more")


@dataclass(frozen=True)
class TeacherSettings(TrainSettings):
    model: str | None = None  # a face model to use as it is; with none, one is trained on the noisy labels
    head: HeadName = "evolving"
