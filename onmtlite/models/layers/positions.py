"""Sinusoidal positions."""

import torch
from torch import Tensor


def sinusoids(positions: Tensor, size: int) -> Tensor:
    """Sines in the even columns and cosines in the odd ones. With no table, no position is too far."""
    column = torch.arange(size, device=positions.device)
    odd = column % 2
    return torch.addcmul(odd * (torch.pi / 2), positions[:, None], 10000 ** ((odd - column) / size)).sin_()
