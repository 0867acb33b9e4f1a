"""The Transformer decoder."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from onmtlite.batch import Decoded, Memory, Packed
from onmtlite.models.decoders.base import Decoder
from onmtlite.models.encoders.base import MemoryShape
from onmtlite.models.layers.linear import Linear, resize
from onmtlite.models.layers.multi_head import HeadLayout, attend
from onmtlite.models.layers.transformer import (
    AttentionBlock,
    FeedForward,
    SelfAttention,
    TransformerOptions,
    layer_norm,
)
from onmtlite.models.shared_options import DecoderStackOptions
from onmtlite.registry import decoders


class LayerCache:
    """One layer's keys and values: the source's, which a sentence's beams share, and each row's own."""

    def __init__(self, source: tuple[Tensor, ...]) -> None:
        self.source_keys, self.source_values = source  # [B, H, S, d]
        self._past: Tensor | None = None  # [t, R, 2, H, d]
        self._rows: Tensor | None = None

    def extend(self, key_value: Tensor) -> Tensor:
        """Add one position [R, 2, H, d], and return all so far as [2, R, H, t, d]."""
        past, rows = self._past, self._rows
        if past is None:
            grown = key_value[None]
        elif rows is None:
            grown = torch.cat([past, key_value[None]])
        else:  # follow the beams and grow in one copy
            grown = key_value.new_empty(len(past) + 1, *key_value.shape)
            torch.index_select(past.flatten(2), 1, rows, out=grown[:-1].flatten(2))
            grown[-1] = key_value
        self._past, self._rows = grown, None
        return grown.permute(2, 1, 3, 0, 4)

    def select(self, rows: Tensor, sentences: Tensor | None) -> None:
        self._rows = rows if self._rows is None else self._rows[rows]
        if sentences is not None:
            self.source_keys, self.source_values = self.source_keys[sentences], self.source_values[sentences]


@dataclass
class TransformerState:
    caches: list[LayerCache]
    source_bias: Tensor  # [B, 1, 1, S]
    wants_attention: bool

    def select(self, rows: Tensor, sentences: Tensor | None) -> None:
        for cache in self.caches:
            cache.select(rows, sentences)
        if sentences is not None:
            self.source_bias = self.source_bias[sentences]


class CausalSelfAttention(SelfAttention):
    def step(self, x: Tensor, cache: LayerCache) -> Tensor:
        projected = self.query_key_value(self.norm(x)).view(len(x), 3, self.heads, -1)
        keys, values = cache.extend(projected[:, 1:])
        context = torch.nn.functional.scaled_dot_product_attention(projected[:, 0, :, None], keys, values)
        return self.add_context(x, context.reshape(x.shape))


class SourceAttention(AttentionBlock):
    def __init__(self, options: TransformerOptions, memory_size: int) -> None:
        super().__init__(options)
        self.query = Linear(options.width, options.width, options.add_qkvbias)
        self.key_value = Linear(memory_size, options.width, options.add_qkvbias, parts=2)

    def forward(
        self, x: Tensor, layout: HeadLayout | None, cache: LayerCache, bias: Tensor, weights: bool
    ) -> tuple[Tensor, Tensor | None]:
        """Without a layout the rows are beams, which attend like the positions of one target."""
        query = self.query(self.norm(x))
        if layout:
            (query,) = layout.split(query)
        else:
            query = query.view(len(bias), len(x) // len(bias), self.heads, -1).transpose(1, 2)
        context, attention = attend(
            query, cache.source_keys, cache.source_values, bias, self.attention_dropout, weights
        )
        context = layout.merge(context) if layout else context.transpose(1, 2).reshape(x.shape)
        return self.add_context(x, context), attention


class DecoderLayer(nn.Module):
    def __init__(self, options: TransformerOptions, memory_size: int) -> None:
        super().__init__()
        self.self_attention = CausalSelfAttention(options)
        self.source_attention = SourceAttention(options, memory_size)
        self.feed_forward = FeedForward(options)


@decoders.register("transformer")
class TransformerDecoder(Decoder):
    """Its attention, when asked for, is the first head of the last layer."""

    class Options(Decoder.Options, DecoderStackOptions, TransformerOptions):
        pass

    needs_positions = True

    def __init__(self, options: Options, input_size: int, memory: MemoryShape) -> None:
        super().__init__(output_size=options.width)
        self.heads = options.heads
        self.resize = resize(input_size, options.width)
        self._layers = [DecoderLayer(options, memory.size) for _ in range(options.depth)]
        self.layers = nn.ModuleList(self._layers)
        self.norm = layer_norm(options.width)

    def start(self, memory: Memory, attention: bool = False) -> TransformerState:
        heads = HeadLayout(memory.layout, self.heads)
        caches = [
            LayerCache(heads.split(layer.source_attention.key_value(memory.states), parts=2))
            for layer in self._layers
        ]
        return TransformerState(caches, memory.layout.bias[:, None, None], attention)

    def forward(self, tgt: Packed, state: TransformerState) -> Decoded:
        heads = HeadLayout(tgt.layout, self.heads)
        # Padding comes after every real token, so hiding the future hides it too.
        future = tgt.data.new_full((tgt.layout.longest, tgt.layout.longest), -torch.inf).triu_(1)
        x = self.resize(tgt.data)
        for layer, cache in zip(self._layers, state.caches, strict=True):
            x = layer.self_attention(x, heads, future)
            x, attention = self._read_source(layer, x, heads, cache, state)
        return Decoded(self.norm(x), None if attention is None else tgt.layout.pack(attention[:, 0]))

    def step(self, x: Tensor, state: TransformerState) -> Decoded:
        x = self.resize(x)
        for layer, cache in zip(self._layers, state.caches, strict=True):
            x = layer.self_attention.step(x, cache)
            x, attention = self._read_source(layer, x, None, cache, state)
        return Decoded(self.norm(x), None if attention is None else attention[:, 0].flatten(0, 1))

    def _read_source(
        self,
        layer: DecoderLayer,
        x: Tensor,
        heads: HeadLayout | None,
        cache: LayerCache,
        state: TransformerState,
    ) -> tuple[Tensor, Tensor | None]:
        weights = state.wants_attention and layer is self._layers[-1]
        x, attention = layer.source_attention(x, heads, cache, state.source_bias, weights)
        return layer.feed_forward(x), attention
