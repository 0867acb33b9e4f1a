"""Sinusoidal and rotary positions. With no table, no position is too far."""

import torch
import torch.nn.functional as F
from torch import Tensor

_BASE = 10000


def sinusoids(positions: Tensor, size: int) -> Tensor:
    """Sines in the even columns and cosines in the odd ones."""
    column = torch.arange(size, device=positions.device)
    odd = column % 2
    return torch.addcmul(odd * (torch.pi / 2), positions[:, None], _BASE ** ((odd - column) / size)).sin_()


def concatenated_sinusoids(positions: Tensor, size: int) -> Tensor:
    """All sines, then all cosines, with the slowest wave at exactly the base. An odd width ends in zeros."""
    angles = positions[:, None] * _BASE ** -torch.linspace(0, 1, size // 2, device=positions.device)
    return F.pad(torch.cat([angles.sin(), angles.cos()], dim=1), (0, size % 2))


SINUSOIDS = {"SinusoidalInterleaved": sinusoids, "SinusoidalConcat": concatenated_sinusoids}


def rotary_turns(positions: Tensor, head_size: int) -> Tensor:
    """[N, 3, 1, d / 2, 2]: the cosine and sine that turn each pair of a query and a key, and no value."""
    pair = torch.arange(0, head_size, 2, device=positions.device)
    turning = torch.arange(3, device=positions.device) < 2
    angles = positions[:, None, None, None] * (turning[:, None, None] * _BASE ** (-pair / head_size))
    return torch.stack([angles.cos(), angles.sin()], dim=-1)


def rotate(projected: Tensor, turns: Tensor) -> Tensor:
    """Turn adjacent pairs of the queries, keys and values [N, 3 × H × d]."""
    pairs = projected.view(len(projected), 3, -1, *turns.shape[-2:])
    pairs = pairs.to(turns.dtype)  # bfloat16 has no complex form
    if torch.compiler.is_compiling():  # it fuses only real arithmetic
        (x, y), (cos, sin) = pairs.unbind(-1), turns.unbind(-1)
        turned = torch.stack([x * cos - y * sin, x * sin + y * cos], dim=-1)
    else:
        turned = torch.view_as_real(torch.view_as_complex(pairs) * torch.view_as_complex(turns))
    return turned.view(projected.shape).to(projected.dtype)
