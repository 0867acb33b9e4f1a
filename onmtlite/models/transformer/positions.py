"""Positions inside self-attention: RoPE, Shaw's vectors and T5's buckets.

A distance is the key's position minus the query's. Absolute positions belong to the embeddings.
"""

import math
from typing import Any

import torch
from torch import Tensor, nn

from onmtlite.models.layers.dropout import Dropout
from onmtlite.runtime import kernels

_ROPE_BASE = 10000


def rope_rotations(positions: Tensor, heads: int, head_size: int) -> Tensor:
    """[N, 1, H × d / 2, 2]: the cosine and sine for each pair. A copy for each head makes rotating faster."""
    pair = torch.arange(0, head_size, 2, device=positions.device)
    angles = positions[:, None, None] * _ROPE_BASE ** (-pair / head_size)
    return torch.stack([angles.cos(), angles.sin()], dim=-1).float().repeat(1, 1, heads, 1)


def apply_rope(projected: Tensor, rope: Tensor) -> Tensor:
    """Rotate adjacent pairs of the queries and keys in [N, 3 × H × d], which may be overwritten."""
    if not torch.compiler.is_compiling():
        return _Rotate.apply(projected, rope)
    pairs = projected.unflatten(1, (3, -1, 2))  # the compiler fuses only real arithmetic
    (x, y), (cos, sin) = pairs[:, :2].unbind(-1), rope.unbind(-1)
    rotated = torch.stack([x * cos - y * sin, x * sin + y * cos], dim=-1)
    return torch.cat([rotated.to(pairs.dtype), pairs[:, 2:]], dim=1).flatten(1)


class _Rotate(torch.autograd.Function):
    """In place both ways: an `Attention` alone reads the result, and gives a gradient that nothing shares."""

    @staticmethod
    def forward(ctx: Any, projected: Tensor, rope: Tensor) -> Tensor:
        ctx.mark_dirty(projected)
        ctx.rope = rope
        return rotate(projected, rope)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        return rotate(grad.contiguous(), ctx.rope, -1.0), None


def rotate(projected: Tensor, rope: Tensor, direction: float = 1.0) -> Tensor:
    if projected.is_contiguous() and kernels.suit(projected, dtypes=kernels.FLOATS) and kernels.suit(rope):
        rows, width = projected.shape[0], projected.shape[1] // 3
        shape = rows, width, width if rope.shape[0] > 1 else 0, projected.dtype == torch.bfloat16
        kernels.run("rotate", kernels.blocks(rows), projected.numel(), projected, rope, *shape, direction)
        return projected
    rotations = torch.view_as_complex(rope)
    pairs = projected.view(len(projected), 3, -1, 2)[:, :2]
    wide = pairs.float()  # bf16 has no complex form
    torch.view_as_complex(wide).mul_(rotations if direction > 0 else rotations.conj())
    if wide is not pairs:
        pairs.copy_(wide)
    return projected


class RelativePositions(nn.Module):
    """A vector for each distance up to `reach`, which every head adds to keys and values (Shaw et al.)."""

    def __init__(self, reach: int, head_size: int, scale: float) -> None:
        super().__init__()
        self.reach, self.scale = reach, scale
        self.table = nn.Embedding(2 * reach + 1, head_size)
        nn.init.normal_(self.table.weight, std=head_size**-0.5)

    def forward(
        self, query: Tensor, keys: Tensor, values: Tensor, bias: Tensor, distances: Tensor, dropout: Dropout
    ) -> Tensor:
        """[B, H, T, d] queries over [B, H, S, d] keys, at [T, S] distances → the context."""
        vectors = self.table(distances.clamp(-self.reach, self.reach) + self.reach)  # [T, S, d]
        scores = query @ keys.mT + torch.einsum("bhtd,tsd->bhts", query, vectors)
        weights = dropout((scores * self.scale).add_(bias).softmax(dim=-1))
        return weights @ values + torch.einsum("bhts,tsd->bhtd", weights, vectors)


class BucketBias(nn.Embedding):
    """T5's bias on attention scores: one for each head and bucket of distances.

    Half of a direction's buckets hold one distance each, and the others grow logarithmically.
    """

    def __init__(self, buckets: int, heads: int, max_distance: int, is_causal: bool) -> None:
        super().__init__(buckets, heads)
        self.max_distance, self.is_causal = max_distance, is_causal

    def forward(self, input: Tensor) -> Tensor:
        """Distances [T, S] → [H, T, S]"""
        return super().forward(self.buckets(input)).permute(2, 0, 1).contiguous()

    def buckets(self, distances: Tensor) -> Tensor:
        count = self.num_embeddings if self.is_causal else self.num_embeddings // 2  # for one direction
        exact = count // 2
        length = (-distances).clamp(min=0) if self.is_causal else distances.abs()
        growth = (length.clamp(min=exact) / exact).log() / math.log(self.max_distance / exact)
        coarse = (exact + (growth * (count - exact)).long()).clamp(max=count - 1)
        bucket = torch.where(length < exact, length, coarse)
        return bucket if self.is_causal else bucket + count * (distances > 0)
