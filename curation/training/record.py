"""What the steps came to. It is left on the device for a while, since reading it makes the host wait."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from curation.errors import CurationError
from curation.heads.centers import HeadOutput
from curation.heads.evolution import Images
from curation.training.checkpoint import Position
from curation.training.plan import Plan

UNREAD_STEPS = {"cpu": 1, "cuda": 50}


@dataclass(frozen=True)
class StepResult:
    step: int  # counted from 1
    rows: Tensor  # of the batch, on the CPU
    output: HeadOutput
    gradient_norm: Tensor


def record(results: list[StepResult], plan: Plan, at: Position, images: Images, subcenters: int) -> None:
    """Read some steps of the current epoch into `images` and the curves. One that is not finite is an error."""
    if not results:
        return
    numbers = torch.stack([torch.stack([result.output.loss, result.gradient_norm]) for result in results])
    assigned = torch.stack([result.output.subcenters for result in results]).cpu().numpy()
    cosines = torch.stack([result.output.cosines for result in results]).cpu().numpy()
    for index, (result, (loss, norm)) in enumerate(zip(results, numbers.tolist(), strict=True)):
        if not math.isfinite(loss + norm):
            raise CurationError(
                f"Training stopped before the update of step {result.step} was kept: the loss is {loss:g} and the "
                f"gradient's norm {norm:g}. Lower learning_rate (its peak is {plan.peak_rate:g})."
            )
        # NumPy, since with a repeated row it always keeps the last value.
        images.subcenters.numpy()[result.rows] = assigned[index]
        images.cosines.numpy()[result.rows] = cosines[index]
        at.sums = [sum(pair) for pair in zip(at.sums, (1, loss, float(cosines[index].mean())), strict=True)]
        if result.step % plan.log_steps == 0 or result.step == plan.steps:
            steps, loss, cosine = at.sums
            point = {"step": result.step, "loss": loss / steps, "target_cosine": cosine / steps}
            point |= {"learning_rate": plan.learning_rate(result.step - 1), "epoch": at.epoch}
            at.curves.append({**point, "subcenters": subcenters, "images": int((images.labels >= 0).sum())})
            at.sums = [0.0, 0.0, 0.0]
