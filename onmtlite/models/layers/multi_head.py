"""Multi-head attention over packed tokens. Only the scores see padding; no projection does."""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from onmtlite.batch import Layout
from onmtlite.models.layers.dropout import Dropout

# The CPU's fused kernel has no dropout, and up to this many keys plain products are faster.
_FEW_KEYS = 128


def attend(
    query: Tensor, keys: Tensor, values: Tensor, bias: Tensor, dropout: Dropout, weights: bool = False
) -> tuple[Tensor, Tensor | None]:
    """[B, H, T, d] queries over [B, H, S, d] keys: the context, and if asked the [B, H, T, S] weights."""
    rate = dropout.active_rate
    plain_is_faster = query.is_cpu and (rate > 0 or keys.shape[2] <= _FEW_KEYS)
    if not weights and not plain_is_faster:
        return F.scaled_dot_product_attention(query, keys, values, bias.to(query.dtype), rate), None
    scores = (query @ keys.mT).mul_(query.shape[-1] ** -0.5)
    attention = scores.add_(bias).softmax(dim=-1)
    return dropout(attention) @ values, attention if weights else None


class HeadLayout:
    """Moves tokens between packed rows and padded heads with one gather each way."""

    def __init__(self, layout: Layout, heads: int) -> None:
        self._shape = (layout.sequences, heads, layout.longest)
        head = np.arange(heads)
        token = layout.host_mask.cumsum().reshape(layout.sequences, 1, -1) - 1  # padding repeats the last one
        slot = (layout.host_rows[:, None] * heads + head) * layout.longest + layout.host_positions[:, None]
        self._token_of_slot = layout.tensor(token)  # [B, 1, S]
        self._slot_of_token = layout.tensor(slot)  # [N, H]
        self._padding = layout.tensor(np.flatnonzero(~layout.host_mask.repeat(heads, axis=0)))
        self._indices: dict[int, tuple[Tensor, Tensor]] = {}

    def split(self, x: Tensor, parts: int = 1) -> tuple[Tensor, ...]:
        """[N, parts × H × d] → `parts` tensors [B, H, S, d].

        Padding holds copies of real tokens. As keys they must be masked, so that they get no gradient.
        """
        to_heads, to_rows = self._gathers(parts)
        rows = x.reshape(len(to_rows), -1)
        heads = _Gather.apply(rows, to_heads, to_rows, None).view(parts, *self._shape, -1)
        return heads.unbind() if parts > 1 else (heads.squeeze(0),)

    def merge(self, x: Tensor) -> Tensor:
        """[B, H, S, d] → [N, H × d]"""
        to_heads, to_rows = self._gathers(1)
        rows = _Gather.apply(x.reshape(len(to_heads), -1), to_rows, to_heads, self._padding)
        return rows.view(len(self._slot_of_token), -1)

    def _gathers(self, parts: int) -> tuple[Tensor, Tensor]:
        if parts not in self._indices:
            sequences, heads, longest = self._shape
            device = self._padding.device
            part, head = torch.arange(parts, device=device), torch.arange(heads, device=device)
            to_heads = (self._token_of_slot * parts + part[:, None, None, None]) * heads + head[:, None]
            to_rows = self._slot_of_token[:, None] + part[:, None] * (sequences * heads * longest)
            self._indices[parts] = to_heads.flatten(), to_rows.flatten()
        return self._indices[parts]


class _Gather(torch.autograd.Function):
    """A gather whose backward is the inverse gather, where autograd's would be a slow scatter."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, index: Tensor, inverse: Tensor, unused: Tensor | None) -> Tensor:
        ctx.inverse, ctx.unused = inverse, unused
        return x.index_select(0, index)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None, None]:
        grad = grad.index_select(0, ctx.inverse)
        return grad if ctx.unused is None else grad.index_fill_(0, ctx.unused, 0), None, None, None
