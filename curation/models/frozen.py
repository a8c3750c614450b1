"""Networks that come whole in a file, and are run as they are."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from torch import nn

from curation.errors import CurationError


class FirstOutput(nn.Module):
    """For a network that returns more than its features, as AdaFace's does."""

    opaque = True  # to `torch.fx`

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        output = self.network(images)
        while isinstance(output, tuple | list | dict):
            output = next(iter(output.values() if isinstance(output, dict) else output))
        return output


class InGroups(nn.Module):
    """A network that takes exactly `length` images, for any number of them. `at_once` maps it over the groups."""

    opaque = True  # to `torch.fx`

    def __init__(self, network: nn.Module, length: int, at_once: bool) -> None:
        super().__init__()
        self.network, self.length, self.at_once = network, length, at_once

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        padding = images.new_zeros(-len(images) % self.length, *images.shape[1:])
        groups = torch.cat([images, padding]).unflatten(0, (-1, self.length))
        rows = torch.vmap(self.network)(groups) if self.at_once else torch.stack(list(map(self.network, groups)))
        return rows.flatten(0, 1)[: len(images)]


@torch.no_grad()
def for_any_batch(network: nn.Module, size: int, length: int) -> nn.Module:
    """`network`, which is known to work on `length` images, in the quickest form that gives the same on more."""
    first, second = torch.rand(2, length, 3, size, size, generator=torch.Generator().manual_seed(0))
    in_turn = InGroups(network, length, at_once=False)
    expected = in_turn(torch.cat([first, -second]))
    # Rounding may move features a little. Mixing images up would move them by about as much as they differ.
    tolerance = 0.1 * (expected[:length] - expected[length:]).norm() + 1e-4 * expected.norm()
    for candidate in (network, InGroups(network, length, at_once=True)):
        with suppress(Exception):  # each operator has its own way to refuse a shape
            found, with_other_mates = (candidate(torch.cat([first, mates])) for mates in (-second, 2 * second))
            alike = found.shape == expected.shape and (found - expected).norm() <= tolerance
            if alike and torch.equal(found[:length], with_other_mates[:length]):
                return candidate
    return in_turn


class Frozen(nn.Module):
    """Only the file's bytes travel to other processes. `layers` builds the network from them where it is needed.

    `length` is a number of images that the network takes at once.
    """

    def __init__(self, content: bytes, size: int, length: int) -> None:
        super().__init__()
        self.content, self.size, self.length = content, size, length
        self._built: list[nn.Module] = []  # in a list, to be no part of this module's state

    def __reduce__(self) -> tuple[type, tuple[Any, ...]]:
        return type(self), (self.content, self.size, self.length)

    def layers(self) -> nn.Module:
        """A new module, on the CPU and in evaluation mode, that takes `length` images."""
        raise NotImplementedError

    def thaw(self) -> nn.Module:
        """The same, for any number of images."""
        with torch.inference_mode(False):
            return for_any_batch(self.layers(), self.size, self.length)

    def trainable(self) -> nn.Module:
        """The same, with weights that gradients reach. A ValueError says why there is none."""
        raise ValueError("starting weights are an ONNX graph or a checkpoint. Export it to ONNX")

    def graph(self) -> bytes | None:
        """The file, if it is ONNX."""
        return None

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        self._built = self._built or [self.thaw()]
        return self._built[0].to(images.device)(images)


def on_host(network: nn.Module) -> list[str]:
    """The operators of a thawed graph that only onnxruntime runs."""
    return sorted({str(layer.name) for layer in network.modules() if getattr(layer, "on_host", False)})


def dimension(run: Callable[[torch.Tensor], torch.Tensor], size: int, length: int, name: str | Path) -> int:
    """The length of the vector that `run` gives for an image. Refuses what is not a face recognition model."""
    try:
        with torch.no_grad():
            shape = run(torch.zeros(length, 3, size, size)).shape
    except CurationError:
        raise
    except Exception as error:  # PyTorch's and onnxruntime's errors share no narrower base
        cause = str(error).strip().rpartition("\n")[2]
        raise CurationError(
            f"{name} fails on a {size} x {size} crop. Is it a face recognition model? {cause}"
        ) from error
    if len(shape) < 2 or shape[0] != length or shape[1] < 2 or shape[1:].numel() != shape[1]:
        found, given = " x ".join(map(str, shape)), "one image" if length == 1 else f"{length} images"
        raise CurationError(f"{name} gives {found} for {given}. A face recognition model gives one vector for each.")
    return shape[1]
