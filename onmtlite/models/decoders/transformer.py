"""The Transformer decoder."""

from dataclasses import dataclass, field
from typing import Annotated, Any, Literal, Self

import torch
import torch.nn.functional as F
from pydantic import Field, field_validator, model_validator
from torch import Tensor, nn

from onmtlite.batch import Decoded, Layout, Memory, Packed
from onmtlite.models.decoders.base import Decoder
from onmtlite.models.encoders.base import MemoryShape
from onmtlite.models.layers.average_attention import AverageAttention, RunningSum
from onmtlite.models.layers.coverage import CoverageOptions
from onmtlite.models.layers.global_attention import by_row
from onmtlite.models.layers.linear import resize
from onmtlite.models.layers.multi_head import HeadLayout
from onmtlite.models.layers.packed_attention import Spans, can_attend_packed
from onmtlite.models.layers.positions import rotary_turns
from onmtlite.models.layers.source_attention import SourceAttention, SourceCache
from onmtlite.models.layers.transformer import FeedForward, SelfAttention, TransformerOptions, layer_norm
from onmtlite.models.shared_options import DecoderStackOptions
from onmtlite.options import ADJUSTABLE
from onmtlite.registry import decoders

_POSITIONS_AHEAD = 16


class TargetCache:
    """One layer's keys and values of the positions so far, in room that is set aside for several more."""

    def __init__(self) -> None:
        self._room: Tensor | None = None  # [positions, R, 2, H, d]
        self._length = 0
        self._rows: Tensor | None = None

    def extend(self, key_value: Tensor) -> Tensor:
        """Add one position [R, 2, H, d], and return all so far as [2, R, H, t, d]."""
        room, rows, length = self._room, self._rows, self._length
        if room is None or rows is not None or length == len(room):
            self._room = key_value.new_empty(length + _POSITIONS_AHEAD, *key_value.shape)
            if room is not None and rows is not None:
                torch.index_select(room[:length].flatten(2), 1, rows, out=self._room[:length].flatten(2))
            elif room is not None:
                self._room[:length] = room
            room = self._room
        room[length] = key_value
        self._length, self._rows = length + 1, None
        return room[: length + 1].permute(2, 1, 3, 0, 4)

    def select(self, rows: Tensor) -> None:
        self._rows = rows if self._rows is None else self._rows[rows]


@dataclass
class TransformerState:
    memory: Memory
    targets: list[Any]  # a TargetCache or a RunningSum for each layer
    wants_attention: bool
    sources: list[SourceCache] = field(default_factory=list)  # empty if the packed kernel has no use for them
    position: int = 0

    def select(self, rows: Tensor, sentences: Tensor | None) -> None:
        for source in self.sources:
            source.select(rows, sentences)
        for target in self.targets:
            target.select(rows)


class CausalSelfAttention(SelfAttention):
    def step(self, x: Tensor, cache: TargetCache, turns: Tensor | None) -> Tensor:
        projected = self.project(x, turns).view(len(x), 3, self.heads, -1)
        keys, values = cache.extend(projected[:, 1:])
        if self.relative:
            context = self.relative(projected[:, 0, :, None], keys, values, 0.0, self.attention_dropout)
        else:
            context = F.scaled_dot_product_attention(projected[:, 0, :, None], keys, values)
        return self.add_context(x, context.reshape(x.shape))


class DecoderLayer(nn.Module):
    compilable = ("packed",)

    def __init__(self, options: "TransformerDecoder.Options", memory_size: int, coverage: bool) -> None:
        super().__init__()
        self.self_attention: Any = (
            AverageAttention(options, options.aan_useffn)
            if options.averages
            else CausalSelfAttention(options.attention_shape)
        )
        self.source_attention = SourceAttention(options.attention_shape, memory_size, coverage)
        self.feed_forward = FeedForward(options)

    def packed(self, x: Tensor, spans: Spans, turns: Tensor | None, memory: Tensor, source: Spans) -> Tensor:
        x = self.self_attention.packed(x, spans, turns, causal=True)
        return self.feed_forward.inline(self.source_attention.packed(x, spans, memory, source))


@decoders.register("transformer")
class TransformerDecoder(Decoder):
    """Its attention, when asked for, is the first head of the last layer."""

    class Options(Decoder.Options, DecoderStackOptions, TransformerOptions, CoverageOptions):
        """Transformer."""

        alignment_layer: Annotated[int, ADJUSTABLE] = Field(
            -3,
            description="The layer that gives alignments, from 0; a negative one counts from the end.",
        )
        alignment_heads: Annotated[int, ADJUSTABLE] = Field(
            0, ge=0, description="Alignments are the mean of that layer's first N heads; 0 is all."
        )
        full_context_alignment: Annotated[bool, ADJUSTABLE] = Field(
            False, description="For alignments, run that layer again and let it see the whole target."
        )
        self_attn_type: Literal["scaled-dot", "scaled-dot-flash", "average"] = Field(
            "scaled-dot",
            description="The decoder's self-attention. The first two are the same; average is a gated mean.",
        )
        aan_useffn: bool = Field(False, description="Pass that mean through a feed-forward layer.")

        @property
        def averages(self) -> bool:
            return self.self_attn_type == "average"

        @property
        def sees_distances(self) -> bool:
            return super().sees_distances and not self.averages

        @property
        def can_pack(self) -> bool:
            return super().can_pack and not self.averages

        def idle(self) -> set[str]:
            return {"full_context_alignment", "max_relative_positions"} if self.averages else {"aan_useffn"}

        @field_validator("self_attn_type")
        @classmethod
        def _kernel_is_no_part_of_the_model(cls, kind: str) -> str:
            return kind.removesuffix("-flash")

        @model_validator(mode="after")
        def _alignment_exists(self) -> Self:
            lowest = -max(self.depth, 3)  # the default means the first layer of a shallow decoder
            if not lowest <= self.alignment_layer < self.depth or self.alignment_heads > self.heads:
                raise ValueError(
                    "-alignment_layer and -alignment_heads must lie within the decoder's layers and heads"
                )
            return self

    needs_positions = True

    def __init__(self, options: Options, input_size: int, memory: MemoryShape) -> None:
        super().__init__(output_size=options.width)
        self.heads = options.heads
        self.head_size, self.is_rotary = options.width // options.heads, options.is_rotary
        self.alignment_layer = max(options.alignment_layer, -options.depth) % options.depth
        self.alignment_heads = options.alignment_heads or options.heads
        self.aligns_in_full = options.full_context_alignment and not options.averages
        self.averages, self.can_pack = options.averages, options.can_pack
        self.resize = resize(input_size, options.width)
        self._layers = [
            DecoderLayer(options, memory.size, options.coverage_attn and number == options.depth - 1)
            for number in range(options.depth)
        ]
        self.layers = nn.ModuleList(self._layers)
        self.norm = layer_norm(options.width, options.layer_norm)

    def start(self, memory: Memory, attention: bool = False) -> TransformerState:
        cache = RunningSum if self.averages else TargetCache
        state = TransformerState(memory, [cache() for _ in self._layers], attention)
        is_plain = self.can_pack and not attention and not self._layers[-1].source_attention.coverage
        # Steps run without a gradient, and need the caches.
        if not (is_plain and torch.is_grad_enabled() and can_attend_packed(memory.states, self.head_size)):
            self._fill_sources(state)
        return state

    def _fill_sources(self, state: TransformerState) -> None:
        heads = HeadLayout(state.memory.layout, self.heads)
        state.sources = [layer.source_attention.start(state.memory, heads) for layer in self._layers]

    def forward(self, tgt: Packed, state: TransformerState) -> Decoded:
        if state.sources:
            return self._run(tgt.data, tgt.layout, state)
        turns = rotary_turns(tgt.layout.positions, self.head_size) if self.is_rotary else None
        x, spans, source = self.resize(tgt.data), Spans.of(tgt.layout), Spans.of(state.memory.layout)
        memory = state.memory.states.to(torch.get_autocast_dtype("cuda"))  # once for all layers
        for layer in self._layers:
            x = layer.packed(x, spans, turns, memory, source)
        return Decoded(self.norm(x))

    def step(self, x: Tensor, state: TransformerState) -> Decoded:
        if not state.sources:
            self._fill_sources(state)
        return self._run(x, None, state)

    def _run(self, x: Tensor, layout: Layout | None, state: TransformerState) -> Decoded:
        x, heads, weights, aligning = self.resize(x), None, {}, None
        if layout:
            heads = HeadLayout(layout, self.heads)
            # Padding comes after every real token, so hiding the future hides it too.
            future = x.new_full((layout.longest, layout.longest), -torch.inf).triu_(1)
        turns = None
        if self.is_rotary:
            positions = layout.positions if layout else torch.full((1,), state.position, device=x.device)
            turns = rotary_turns(positions, self.head_size)
        state.position += 1
        last = len(self._layers) - 1
        for number, layer in enumerate(self._layers):
            if layout and self.aligns_in_full and state.wants_attention and number == self.alignment_layer:
                unmasked = layer.self_attention(x, heads, layout.bias[:, None, None], turns)
                _, aligning = layer.source_attention(unmasked, heads, state.sources[number], True)
            if self.averages:
                own = layer.self_attention
                x = own(x, layout) if layout else own.step(x, state.targets[number])
            elif heads:
                x = layer.self_attention(x, heads, future, turns)
            else:
                x = layer.self_attention.step(x, state.targets[number], turns)
            wanted = state.wants_attention and number in (last, self.alignment_layer)
            x, weights[number] = layer.source_attention(x, heads, state.sources[number], wanted)
            x = layer.feed_forward(x)
        if not state.wants_attention:
            return Decoded(self.norm(x))
        aligning = weights[self.alignment_layer] if aligning is None else aligning
        alignment = aligning[:, : self.alignment_heads].mean(dim=1)
        return Decoded(self.norm(x), by_row(weights[last][:, 0], layout), by_row(alignment, layout))
