"""Sinusoidal positions, which embeddings add to their vectors. No position is too far for them."""

import torch
import torch.nn.functional as F
from torch import Tensor

_BASE = 10000


def sinusoids(positions: Tensor, size: int) -> Tensor:
    """Sines in the even columns and cosines in the odd ones."""
    column = torch.arange(size, device=positions.device)
    odd = column % 2
    return torch.addcmul(odd * (torch.pi / 2), positions[:, None], _BASE ** ((odd - column) / size)).sin_()


def marian_sinusoids(positions: Tensor, size: int) -> Tensor:
    """The same waves, with all sines before all cosines."""
    waves = sinusoids(positions, size)
    return torch.cat([waves[:, ::2], waves[:, 1::2]], dim=1)


def concatenated_sinusoids(positions: Tensor, size: int) -> Tensor:
    """All sines, then all cosines, with the slowest wave at exactly the base. An odd width ends in zeros."""
    angles = positions[:, None] * _BASE ** -torch.linspace(0, 1, size // 2, device=positions.device)
    return F.pad(torch.cat([angles.sin(), angles.cos()], dim=1), (0, size % 2))


SINUSOIDS = {
    "SinusoidalInterleaved": sinusoids,
    "SinusoidalConcat": concatenated_sinusoids,
    "SinusoidalMarian": marian_sinusoids,
}
