"""The Transformer's encoder and decoder: a stack of blocks, and the choice of its `Attention`."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TypeVar

import torch
from torch import Tensor, nn

from onmtlite.batch import Decoded, Layout, Memory, Packed
from onmtlite.errors import UserError
from onmtlite.models.decoders.base import Decoder
from onmtlite.models.encoders.base import Encoder, MemoryShape
from onmtlite.models.layers.linear import resize
from onmtlite.models.layers.matmul import matmul_dtype
from onmtlite.models.layers.norm import layer_norm
from onmtlite.models.layers.private_ops import has_packed_kernel
from onmtlite.models.shared_options import EncoderStackOptions
from onmtlite.models.transformer.attention import Attention, PackedAttention, PaddedAttention
from onmtlite.models.transformer.block import AverageAttention, Block, SelfAttention, SourceAttention
from onmtlite.models.transformer.cache import CachedAttention
from onmtlite.models.transformer.config import TransformerDecoderOptions, TransformerOptions
from onmtlite.models.transformer.fused_step import FusedStep
from onmtlite.models.transformer.graphed import GraphedCache, Workspace
from onmtlite.models.transformer.positions import BucketBias, rope_rotations
from onmtlite.models.transformer.short import ShortAttention, SlotCache, is_short
from onmtlite.registry import decoders, encoders
from onmtlite.runtime import kernels

AnyAttention = TypeVar("AnyAttention", bound=Attention)


class Stack(nn.Module):
    """What the encoder and the decoder have in common."""

    is_causal: bool

    def _build(self, options: TransformerOptions, input_size: int, blocks: Iterable[Block]) -> None:
        self.heads, self.head_size = options.heads, options.head_size
        self.is_rotary, self.can_pack = options.is_rotary, options.can_pack
        self.resize = resize(input_size, options.width)
        self._blocks = list(blocks)
        self.layers = nn.ModuleList(self._blocks)
        self.norm = layer_norm(options.width, options) if options.final_norm else nn.Identity()
        self.relative_bias = None
        if options.sees_distances and (buckets := options.relative_positions_buckets):
            reach = options.relative_positions_max_distance
            self.relative_bias = BucketBias(buckets, options.heads, reach, self.is_causal)

    def _enter(self, x: Tensor) -> Tensor:
        """In bf16 the residual stream is bf16 too, so no layer converts activations. fp16 would overflow."""
        return self.resize(x.bfloat16() if matmul_dtype(x) == torch.bfloat16 else x)

    def _packs(self, layout: Layout, is_half: bool) -> bool:
        return self.can_pack and has_packed_kernel(layout.device, is_half, self.head_size)

    def _is_short(self, x: Tensor, *layouts: Layout) -> bool:
        return matmul_dtype(x) in kernels.FLOATS and all(is_short(self.head_size, own) for own in layouts)

    def _prepare(self, layout: Layout, is_half: bool) -> None:
        if self._packs(layout, is_half) or (self.can_pack and is_short(self.head_size, layout)):
            PackedAttention.prepare(layout)  # `ShortAttention` reads the same spans
        else:
            PaddedAttention.prepare(layout, self.heads)

    def _attention(self, x: Packed, memory: Memory | None = None, wants_weights: bool = False) -> Attention:
        is_half = matmul_dtype(x.data).itemsize == 2
        if not wants_weights and self._packs(x.layout, is_half):
            return self._with_positions(PackedAttention(x.layout, self.is_causal, memory))
        layouts = [x.layout, memory.layout] if memory else [x.layout]
        if not wants_weights and self.can_pack and self._is_short(x.data, *layouts):
            return self._with_positions(ShortAttention(x.layout, self.is_causal, memory))
        return self._with_positions(PaddedAttention(x.layout, self.heads, self.is_causal, memory))

    def _with_positions(self, attention: AnyAttention) -> AnyAttention:
        """Work out once what positions mean to every layer."""
        if self.is_rotary:
            attention.rope = rope_rotations(attention.positions, self.heads, self.head_size)
        if self.relative_bias:
            attention.bias = attention.bias + self.relative_bias(attention.distances)
        return attention


@encoders.register("transformer")
class TransformerEncoder(Encoder, Stack):
    class Options(Encoder.Options, EncoderStackOptions, TransformerOptions):
        pass

    needs_positions = True
    is_causal = False

    def __init__(self, options: Options, input_size: int) -> None:
        super().__init__(output_size=options.width)
        blocks = (Block(options, SelfAttention(options)) for _ in range(options.depth))
        self._build(options, input_size, blocks)

    def prepare(self, src: Layout, is_half: bool) -> None:
        self._prepare(src, is_half)

    def forward(self, src: Packed) -> Memory:
        x, attention = self._enter(src.data), self._attention(src)
        for block in self._blocks:
            x, _ = block(x, attention)
        return Memory(self.norm(x), src.layout)


@dataclass(frozen=True)
class TransformerState:
    cache: CachedAttention | SlotCache
    wants_attention: bool
    fused: FusedStep | None = None

    def select(self, rows: Tensor, sentences: Tensor | None) -> None:
        self.cache.select(rows, sentences)


@decoders.register("transformer")
class TransformerDecoder(Decoder, Stack):
    """Its attention, when asked for, is the first head of the last layer."""

    class Options(Decoder.Options, TransformerDecoderOptions):
        pass

    needs_positions = True
    is_causal = True

    def __init__(self, options: Options, input_size: int, memory: MemoryShape) -> None:
        super().__init__(output_size=options.width)
        self.output_scale = options.output_scale
        self.alignment_layer = max(options.alignment_layer, -options.depth) % options.depth
        self.alignment_heads = options.alignment_heads or options.heads
        self.aligns_in_full = options.full_context_alignment and not options.averages
        self._keeps_sums = options.averages or options.coverage_attn
        self._has_plain_steps = not self._keeps_sums and options.max_relative_positions <= 0
        self._workspaces: list[Workspace] | None = None  # the idle ones, if it uses CUDA graphs
        blocks = (
            Block(
                options,
                AverageAttention(options) if options.averages else SelfAttention(options),
                SourceAttention(options, memory.size, options.coverage_attn and number == options.depth - 1),
            )
            for number in range(options.depth)
        )
        self._build(options, input_size, blocks)

    def prepare(self, tgt: Layout, src: Layout, is_half: bool) -> None:
        self._prepare(tgt, is_half)
        self._prepare(src, is_half)

    def use_graphs(self) -> None:
        """From now on, for weights that stay where they are. A search that reads attention goes without."""
        if self._keeps_sums:
            raise UserError("-cuda_graphs cannot decode with average attention or -coverage_attn.")
        self._workspaces = []

    def start(self, memory: Memory, attention: bool = False) -> TransformerState:
        layers = [block.source_attention for block in self._blocks if block.source_attention]
        if self._workspaces is not None and not attention:
            own = [block.self_attention for block in self._blocks]
            return TransformerState(GraphedCache(memory, own, layers, self._workspaces), False)
        is_plain = self._has_plain_steps and not (attention or self.training or torch.is_grad_enabled())
        if is_plain and self._is_short(memory.states, memory.layout):
            return TransformerState(SlotCache(memory, layers), False, FusedStep.of(self._blocks))
        return TransformerState(CachedAttention(memory, layers), attention)

    def forward(self, tgt: Packed, state: TransformerState) -> Decoded:
        memory, wants_weights, unmasked = state.cache.memory, state.wants_attention, None
        if wants_weights and self.aligns_in_full:
            unmasked = self._with_positions(PaddedAttention(tgt.layout, self.heads, False, memory))
        return self._run(tgt.data, self._attention(tgt, memory, wants_weights), wants_weights, unmasked)

    def step(self, x: Tensor, state: TransformerState) -> Decoded:
        state.cache.advance()
        if isinstance(state.cache, GraphedCache):
            return Decoded(state.cache.run(self._hidden, x))
        if state.fused and isinstance(state.cache, SlotCache) and not torch.is_autocast_enabled("cpu"):
            return Decoded(self._leave(state.fused(self._enter(x), self._with_positions(state.cache))))
        return self._run(x, self._with_positions(state.cache), state.wants_attention)

    def _leave(self, x: Tensor) -> Tensor:
        return self.norm(x) if self.output_scale == 1 else self.norm(x) * self.output_scale

    def _hidden(self, x: Tensor, attention: Attention) -> Tensor:
        return self._run(x, self._with_positions(attention), False).hidden

    def _run(
        self, x: Tensor, attention: Attention, wants_weights: bool, unmasked: Attention | None = None
    ) -> Decoded:
        """With `unmasked`, the layer that aligns runs again and sees the whole target."""
        x, weights, aligning, last = self._enter(x), {}, None, len(self._blocks) - 1
        for number, block in enumerate(self._blocks):
            if unmasked and block.source_attention and number == self.alignment_layer:
                _, aligning = block.source_attention(block.self_attention(x, unmasked), unmasked, True)
            x, weights[number] = block(x, attention, wants_weights and number in (last, self.alignment_layer))
        x = self._leave(x)
        if not wants_weights:
            return Decoded(x)
        aligning = weights[self.alignment_layer] if aligning is None else aligning
        return Decoded(x, weights[last][:, 0], aligning[:, : self.alignment_heads].mean(dim=1))
