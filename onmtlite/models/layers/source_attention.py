"""Attention to the source as a residual sublayer, for the Transformer and CNN decoders."""

from dataclasses import dataclass

import torch
from torch import Tensor

from onmtlite.batch import Memory
from onmtlite.models.layers.coverage import Coverage, Covered
from onmtlite.models.layers.linear import Linear
from onmtlite.models.layers.multi_head import HeadLayout, attend
from onmtlite.models.layers.packed_attention import Spans, attend_packed
from onmtlite.models.layers.transformer import AttentionBlock, AttentionShape


@dataclass
class SourceCache:
    """One layer's view of the source, which a sentence's beams share."""

    keys: Tensor  # [B, H, S, d]
    values: Tensor
    bias: Tensor  # [B, 1, 1, S]
    covered: Covered

    def select(self, rows: Tensor, sentences: Tensor | None) -> None:
        self.covered.select(rows)
        if sentences is not None:
            self.keys, self.values, self.bias = (x[sentences] for x in (self.keys, self.values, self.bias))


class SourceAttention(AttentionBlock):
    """With `coverage`, the first head has it."""

    def __init__(self, shape: AttentionShape, memory_size: int, coverage: bool) -> None:
        super().__init__(shape)
        self.query = Linear(shape.width, shape.width, shape.bias)
        self.key_value = Linear(memory_size, shape.width, shape.bias, parts=2)
        self.coverage = Coverage(shape.width // shape.heads) if coverage else None

    def start(self, memory: Memory, heads: HeadLayout) -> SourceCache:
        keys, values = heads.split(self.key_value(memory.states), parts=2)
        return SourceCache(keys, values, memory.layout.bias[:, None, None], Covered())

    def packed(self, x: Tensor, spans: Spans, memory: Tensor, memory_spans: Spans) -> Tensor:
        query = self.query(self.norm(x)).unflatten(1, (self.heads, -1))
        keys, values = self.key_value(memory).unflatten(1, (2, self.heads, -1)).unbind(1)
        rate = self.attention_dropout.active_rate
        return self.add_context(x, attend_packed(query, keys, values, spans, memory_spans, rate, False))

    def forward(
        self, x: Tensor, layout: HeadLayout | None, cache: SourceCache, weights: bool
    ) -> tuple[Tensor, Tensor | None]:
        """Without a layout the rows are beams, which attend like the positions of one target."""
        query, sentences = self.query(self.norm(x)), len(cache.keys)
        if layout:
            (query,) = layout.split(query)
        else:
            query = query.view(sentences, len(x) // sentences, self.heads, -1).transpose(1, 2)
        attention: Tensor | None
        if self.coverage:
            scores = query @ cache.keys.mT * query.shape[-1] ** -0.5 + cache.bias
            first = self.coverage(scores[:, 0], query[:, 0], None if layout else cache.covered)
            attention = torch.cat([first[:, None], scores[:, 1:].softmax(dim=-1)], dim=1)
            context = self.attention_dropout(attention) @ cache.values
        else:
            context, attention = attend(
                query, cache.keys, cache.values, cache.bias, self.attention_dropout, weights
            )
        context = layout.merge(context) if layout else context.transpose(1, 2).reshape(x.shape)
        return self.add_context(x, context), attention if weights else None
