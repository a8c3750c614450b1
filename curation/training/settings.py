"""Settings of the training loop."""

from dataclasses import dataclass


@dataclass(frozen=True)
class TrainSettings:
    loss: str = "adaface"
    head: str = "plain"
    backbone: str = "auto"
    steps: int | None = None


@dataclass(frozen=True)
class TeacherSettings(TrainSettings):
    model: str | None = None
    loss: str = "arcface"
    head: str = "esl"
