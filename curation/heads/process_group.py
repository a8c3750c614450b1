"""The workers of one training run, and what they exchange. With one worker every exchange returns its input."""

from dataclasses import dataclass, field

import torch
from torch import Tensor, distributed


@dataclass(frozen=True)
class ProcessGroup:
    device: torch.device = field(default_factory=lambda: torch.device("cpu"))
    rank: int = 0
    size: int = 1

    def part(self, count: int, rank: int | None = None) -> slice:
        """A worker's share of `count` items in a row; by default this worker's."""
        rank = self.rank if rank is None else rank
        return slice(count * rank // self.size, count * (rank + 1) // self.size)

    def sum(self, value: Tensor) -> Tensor:
        """The sum of every worker's value. The gradient reaches this worker's own term."""
        if self.size == 1:
            return value
        total = value.detach().clone(memory_format=torch.contiguous_format)
        distributed.all_reduce(total)
        return total + (value - value.detach()) if value.requires_grad else total

    def join(self, own: Tensor, count: int) -> Tensor:
        """All `count` rows, from each worker's `part` of them. The gradient reaches this worker's own rows."""
        if self.size == 1:
            return own
        whole = own.new_zeros((count, *own.shape[1:]))
        whole[self.part(count)] = own
        return self.sum(whole)

    def concatenate(self, own: Tensor) -> Tensor:
        """Every worker's rows, however many each has, end to end on the CPU. They cross the device one at a time."""
        if self.size == 1:
            return own.detach().cpu()
        counts = self.join(torch.tensor([len(own)], device=self.device), self.size).tolist()
        pieces = []
        for rank, count in enumerate(counts):
            piece = own.detach().contiguous() if rank == self.rank else own.new_empty((count, *own.shape[1:]))
            piece = piece.to(self.device)
            if count:
                distributed.broadcast(piece, rank)
            pieces.append(piece.cpu())
        return torch.cat(pieces)

    def wait(self) -> None:
        """Until every worker has come this far."""
        self.sum(torch.zeros((), device=self.device)).item()

    def follow_first(self, value: Tensor) -> None:
        """Overwrite `value` with the first worker's."""
        if self.size > 1:
            distributed.broadcast(value, 0)
