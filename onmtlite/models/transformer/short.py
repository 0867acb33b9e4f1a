"""Attention over short sentences by the CPU's kernels, which read packed tokens where they lie."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from onmtlite.batch import Layout, Memory
from onmtlite.models.layers.dropout import cut_mask
from onmtlite.models.transformer.attention import Attention, spans_of
from onmtlite.models.transformer.block import MultiHeadAttention, SelfAttention, SourceAttention
from onmtlite.runtime import kernels

_LONGEST = 128  # beyond it, matmuls over padded heads are faster
_WIDEST_HEAD = 128  # a head must fit the cache and the stack
_STEPS_AHEAD = 16  # room is set aside for at least so many positions
_MASK_SPARE = 16  # the kernel reads whole vectors


def is_short(head_size: int, layout: Layout) -> bool:
    """Whether the classes here can work on these sequences, in float32 or bf16."""
    fits = head_size <= _WIDEST_HEAD and layout.device.type == "cpu" and layout.longest <= _LONGEST
    return fits and not torch.compiler.is_compiling() and kernels.library() is not None


class ShortAttention(Attention):
    """For whole sequences. It has no bias on the scores, and gives no weights."""

    def __init__(self, layout: Layout, is_causal: bool, memory: Memory | None = None) -> None:
        self._layout, self._is_causal, self._memory = layout, is_causal, memory
        self.positions = layout.positions

    def to_self(self, layer: SelfAttention, projected: Tensor) -> Tensor:
        return _Attend.apply(projected, None, layer, self._layout, self._layout, self._is_causal)

    def to_source(self, layer: SourceAttention, query: Tensor, wants_weights: bool) -> tuple[Tensor, None]:
        assert self._memory
        keys_and_values = layer.key_value(self._memory.states)
        return _Attend.apply(query, keys_and_values, layer, self._layout, self._memory.layout, False), None


class _Attend(torch.autograd.Function):
    """Without `source`, `own` holds the keys and values after the queries."""

    @staticmethod
    def forward(
        ctx: Any,
        own: Tensor,
        source: Tensor | None,
        layer: MultiHeadAttention,
        of_queries: Layout,
        of_keys: Layout,
        is_causal: bool,
    ) -> Tensor:
        own, source = own.contiguous(), None if source is None else source.to(own.dtype).contiguous()
        query, keys, values = _parts(own, source)
        assert (len(query), len(keys)) == (of_queries.tokens, of_keys.tokens)
        items, scores = of_queries.sequences * layer.heads, of_queries.longest * of_keys.longest
        rate = layer.attention_dropout.active_rate
        mask = cut_mask((items * scores + _MASK_SPARE,), torch.float32, rate) if rate else None
        bounds = of_queries.derived(spans_of).bounds, of_keys.derived(spans_of).bounds
        shape = layer.heads, query.shape[1] // layer.heads, query.stride(0), keys.stride(0)
        ctx.work = "attend", items, query.numel() * of_keys.longest
        ctx.fields = *bounds, mask, scores, *shape, is_causal, own.dtype == torch.bfloat16, float(layer.scale)
        ctx.save_for_backward(own, source)
        context = own.new_empty(query.shape)
        kernels.run(*ctx.work, query, keys, values, context, None, None, None, *ctx.fields)
        return context

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        own, source = ctx.saved_tensors
        grads = torch.empty_like(own), None if source is None else torch.empty_like(source)
        kernels.run(*ctx.work, *_parts(own, source), grad.contiguous(), *_parts(*grads), *ctx.fields)
        return *grads, None, None, None, None


def _parts(own: Tensor, source: Tensor | None) -> tuple[Tensor, ...]:
    return own.chunk(3, dim=1) if source is None else (own, *source.chunk(2, dim=1))


class SlotCache(Attention):
    """For decoding without gradients. Each row writes its keys and values to a new slot at each step.

    A table lists the slots of each row's lineage, so reordering beams only reorders that table.
    """

    def __init__(self, memory: Memory, source_layers: Sequence[SourceAttention]) -> None:
        self.memory, self._source_layers, layout = memory, source_layers, memory.layout
        self._slots = torch.empty(layout.sequences, 0, dtype=torch.long)  # [R, positions]
        self._used = 0
        self._targets: dict[SelfAttention, Tensor] = {}  # [at least the used slots, 2 × H × d]
        tokens = layout.host_mask.cumsum().reshape(layout.host_mask.shape) - 1
        self._source_slots = layout.tensor(np.where(layout.host_mask, tokens, -1))  # [B, S]
        self._no_bias = torch.zeros(())

    def advance(self) -> None:
        rows, position = self._slots.shape
        if not position:  # a pass over a whole target has no use for them
            self._sources = {
                own: own.key_value(self.memory.states).contiguous() for own in self._source_layers
            }
        self.positions, self.bias = torch.full((1,), position), self._no_bias
        self._slots = torch.cat([self._slots, torch.arange(self._used, self._used + rows)[:, None]], dim=1)
        self._used += rows

    def select(self, rows: Tensor, sentences: Tensor | None) -> None:
        self._slots = self._slots.index_select(0, rows)
        if sentences is not None:
            self._source_slots = self._source_slots.index_select(0, sentences)

    @property
    def distances(self) -> Tensor:
        return torch.arange(1 - self._slots.shape[1], 1)[None]

    def to_self(self, layer: SelfAttention, projected: Tensor) -> Tensor:
        rows, width, cache = projected.shape[0], projected.shape[1] // 3, self._targets.get(layer)
        earlier = self._used - rows
        if cache is None or cache.shape[0] < self._used:
            larger = projected.new_empty(self._used + max(self._used // 2, _STEPS_AHEAD * rows), 2 * width)
            if cache is not None:
                larger[:earlier] = cache[:earlier]
            self._targets[layer] = cache = larger
        bias = None if self.bias is self._no_bias else self.bias.float().contiguous()
        return _attend_once(layer, projected, cache, self._slots, bias)

    def to_source(self, layer: SourceAttention, query: Tensor, wants_weights: bool) -> tuple[Tensor, None]:
        return _attend_once(layer, query, self._sources[layer], self._source_slots, None), None


def _attend_once(
    layer: MultiHeadAttention, query: Tensor, cache: Tensor, slots: Tensor, bias: Tensor | None
) -> Tensor:
    """Equally many adjacent rows share each row of `slots`. Keys and values after a query go to its last."""
    rows, width, (groups, longest) = query.shape[0], cache.shape[1] // 2, slots.shape
    assert query.dtype == cache.dtype and rows % groups == 0
    query, context, stores = query.contiguous(), query.new_empty(rows, width), query.shape[1] > width
    shape = rows // groups, longest, layer.heads, width // layer.heads, query.stride(0)
    fields = query, cache, slots, bias, context, *shape, query.dtype == torch.bfloat16, stores
    kernels.run("attend_once", rows, rows * longest * width, *fields, float(layer.scale))
    return context
