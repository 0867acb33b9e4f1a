"""Who attends to whom. A block projects its tokens, and an `Attention` brings queries and keys together.

One is built for each batch, and serves all layers of a stack: `PackedAttention` on a GPU in half precision,
`CachedAttention` (in `cache`, or `graphed`) for decoding, those in `short` where the CPU's kernels serve, and
otherwise `PaddedAttention`.
"""

from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor, nn

from onmtlite.batch import Layout, Memory
from onmtlite.models.layers.matmul import matmul_dtype
from onmtlite.models.layers.private_ops import Spans, packed_attention

if TYPE_CHECKING:
    from onmtlite.models.transformer.block import SelfAttention, SourceAttention


class Attention:
    """Its methods take and give packed rows."""

    compiles = False  # whether -compile may trace a block that is given this object

    positions: Tensor  # [N], or [1] if all rows stand at one position
    bias: Tensor  # added to the scores of self-attention [B, H, T, S]; it hides what a query may not see
    rope: Tensor | None = None

    @property
    def distances(self) -> Tensor:
        """[T, S]: each key's position minus each query's."""
        raise NotImplementedError

    def to_self(self, layer: "SelfAttention", projected: Tensor) -> Tensor:
        """Queries, keys and values [N, 3 × H × d] → the context [N, H × d]."""
        raise NotImplementedError

    def to_source(
        self, layer: "SourceAttention", query: Tensor, wants_weights: bool
    ) -> tuple[Tensor, Tensor | None]:
        """[N, H × d] → the context, and if wanted the weights [N, H, S]."""
        raise NotImplementedError

    def mean_so_far(self, layer: nn.Module, x: Tensor) -> Tensor:
        """For average attention: each row's mean with the earlier ones of its sequence."""
        raise NotImplementedError


class PaddedAttention(Attention):
    """Pads to [B, H, T, d]. Only the scores see the padding; no projection does."""

    def __init__(self, layout: Layout, heads: int, is_causal: bool, memory: Memory | None = None) -> None:
        self._layout, self._heads, self._memory = layout, layout.derived(HeadLayout, heads), memory
        self.positions = layout.positions
        if is_causal:  # padding comes after every real token, so hiding the future hides it too
            self.bias = torch.full((layout.longest,) * 2, -torch.inf, device=layout.device).triu_(1)
        else:
            self.bias = layout.bias[:, None, None]

    @staticmethod
    def prepare(layout: Layout, heads: int) -> None:
        layout.derived(HeadLayout, heads)

    @cached_property
    def distances(self) -> Tensor:
        positions = torch.arange(self._layout.longest, device=self._layout.device)
        return positions - positions[:, None]

    def to_self(self, layer: "SelfAttention", projected: Tensor) -> Tensor:
        query, keys, values = self._heads.split(projected, parts=3)
        return self._heads.merge(layer.attend(query, keys, values, self))

    def to_source(
        self, layer: "SourceAttention", query: Tensor, wants_weights: bool
    ) -> tuple[Tensor, Tensor | None]:
        assert self._memory
        (query,), (keys, values) = self._heads.split(query), source_heads(layer, self._memory)
        bias = self._memory.layout.bias[:, None, None]
        context, weights = layer.attend(query, keys, values, bias, wants_weights)
        by_token = None if weights is None else self._layout.pack(weights.transpose(1, 2))
        return self._heads.merge(context), by_token

    def mean_so_far(self, layer: nn.Module, x: Tensor) -> Tensor:
        return self._layout.pack(self._layout.pad(x).cumsum(dim=1)) / (self.positions[:, None] + 1)


class PackedAttention(Attention):
    """Attends straight over the packed tokens. It has no bias on the scores, and gives no weights."""

    compiles = True

    def __init__(self, layout: Layout, is_causal: bool, memory: Memory | None = None) -> None:
        self._spans, self._is_causal = layout.derived(spans_of), is_causal
        self.positions = layout.positions
        if memory:
            self._source, self._source_spans = memory.states, memory.layout.derived(spans_of)
            self._source = self._source.to(matmul_dtype(self._source))  # once for all layers

    @staticmethod
    def prepare(layout: Layout) -> None:
        layout.derived(spans_of)

    def to_self(self, layer: "SelfAttention", projected: Tensor) -> Tensor:
        query, keys, values = projected.unflatten(1, (3, layer.heads, -1)).unbind(1)
        spans, rate = self._spans, layer.attention_dropout.active_rate
        return packed_attention(query, keys, values, spans, spans, layer.scale, rate, self._is_causal)

    def to_source(self, layer: "SourceAttention", query: Tensor, wants_weights: bool) -> tuple[Tensor, None]:
        query, rate = query.unflatten(1, (layer.heads, -1)), layer.attention_dropout.active_rate
        keys, values = layer.key_value(self._source).unflatten(1, (2, layer.heads, -1)).unbind(1)
        spans = self._spans, self._source_spans
        return packed_attention(query, keys, values, *spans, layer.scale, rate, False), None


def spans_of(layout: Layout) -> Spans:
    return Spans(layout.tensor(np.append(0, layout.host_lengths.cumsum()).astype(np.int32)), layout.longest)


def source_heads(layer: "SourceAttention", memory: Memory) -> tuple[Tensor, ...]:
    """The layer's keys and values of the source, each [B, H, S, d]."""
    return memory.layout.derived(HeadLayout, layer.heads).split(layer.key_value(memory.states), parts=2)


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
