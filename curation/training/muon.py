"""Muon (Jordan et al. 2024): momentum whose singular values are pressed towards 1 before it is applied."""

import torch
from torch import Tensor

RATE = 0.3  # times the learning rate, which the remaining weights take as it is
DECAY = 0.2  # decoupled, per unit of Muon's own rate
ITERATIONS = 4
_QUINTIC = (3.4445, -4.775, 2.0315)


def orthogonalised(matrix: Tensor, dtype: torch.dtype) -> Tensor:
    """Roughly UVᵀ, for matrix = USVᵀ, by Newton-Schulz iteration."""
    if len(matrix) > matrix.shape[1]:
        return orthogonalised(matrix.T, dtype).T
    a, b, c = _QUINTIC
    x = (matrix / (matrix.norm() + 1e-7)).to(dtype)
    for _ in range(ITERATIONS):
        gram = x @ x.T
        x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x


@torch.no_grad()
def step(weights: list[Tensor], velocities: list[Tensor], rate: float, momentum: float, dtype: torch.dtype) -> None:
    """Move the matrices and kernels among `weights`, and use up their gradients. PyTorch's own takes no kernels."""
    for weight, velocity in zip(weights, velocities, strict=True):
        if weight.ndim > 1 and weight.grad is not None:
            ahead = weight.grad.add_(velocity.mul_(momentum).add_(weight.grad), alpha=momentum).movedim(1, -1)
            direction = orthogonalised(ahead.flatten(1), dtype).reshape(ahead.shape).movedim(-1, 1)
            weight.mul_(1 - RATE * rate * DECAY).add_(direction, alpha=-RATE * rate)
            weight.grad = None
