"""Recurrent decoders: the standard one, and the one that is fed its last attention output."""

from dataclasses import dataclass
from typing import Annotated, Literal, Self

import torch
from pydantic import Field, model_validator
from torch import Tensor, nn

from onmtlite.batch import Decoded, Layout, Memory, Packed
from onmtlite.models.decoders.base import Decoder
from onmtlite.models.decoders.fused_input_feed import Layer, fused_input_feed
from onmtlite.models.encoders.base import MemoryShape
from onmtlite.models.layers.context_gate import ContextGate
from onmtlite.models.layers.coverage import CoverageOptions, Covered
from onmtlite.models.layers.dropout import Dropout
from onmtlite.models.layers.global_attention import Attendable, GlobalAttention, GlobalAttentionOptions
from onmtlite.models.layers.linear import Linear, resize
from onmtlite.models.layers.loop_matmul import LoopMatmul
from onmtlite.models.layers.matmul import Matmul
from onmtlite.models.layers.recurrent import CellState, Recurrent, RecurrentOptions, TimeMajor
from onmtlite.models.shared_options import DecoderStackOptions
from onmtlite.options import ADJUSTABLE
from onmtlite.registry import decoders


@dataclass
class RnnState:
    cells: list[CellState]  # one for each layer
    output: Tensor  # [R, D], of the position before
    source: Attendable | None
    covered: Covered
    wants_attention: bool

    def select(self, rows: Tensor | slice, sentences: Tensor | slice | None) -> None:
        self.cells = [tuple(part[rows] for part in cell) for cell in self.cells]
        self.output = self.output[rows]
        self.covered.select(rows)
        if self.source and sentences is not None:
            self.source = self.source[sentences]

    def detach(self) -> None:
        self.cells = [tuple(part.detach() for part in cell) for cell in self.cells]
        self.output = self.output.detach()


class StartState(nn.Module):
    """The encoder's last state if it has the decoder's shape; otherwise learnt from what there is."""

    def __init__(self, memory: MemoryShape, wanted: MemoryShape) -> None:
        super().__init__()
        self.shape = (wanted.final_parts, wanted.final_layers, wanted.size)
        given = memory.size * max(memory.final_parts * memory.final_layers, 1)
        parts = wanted.final_parts * wanted.final_layers
        fits = memory in (wanted, MemoryShape(wanted.size, 1, 1))  # a single vector serves every layer
        self.convert = None if fits else Linear(given, wanted.size, parts=parts)

    def forward(self, memory: Memory) -> list[CellState]:
        final = memory.final
        if self.convert:
            given = (
                torch.cat(final).transpose(0, 1).flatten(1) if final else memory.layout.mean(memory.states)
            )
            final = self.convert(given).tanh().unflatten(1, self.shape).permute(1, 2, 0, 3).unbind()
        elif (len(final), len(final[0])) != self.shape[:2]:
            final = final[0].expand(*self.shape[:2], -1, -1).unbind()
        return list(zip(*(part.unbind() for part in final), strict=True))


@decoders.register("rnn")
class RnnDecoder(Decoder):
    class Options(
        Decoder.Options, DecoderStackOptions, RecurrentOptions, GlobalAttentionOptions, CoverageOptions
    ):
        """RNN."""

        input_feed: bool = Field(
            True, description="Feed each attention output to the next position; 0 is off."
        )
        context_gate: Literal["source", "target", "both"] | None = Field(
            None, description="Gate the attended source, the target's state, or the one against the other."
        )
        truncated_decoder: Annotated[int, ADJUSTABLE] = Field(
            0, ge=0, description="Cut the gradient through the decoder's state after every so many positions."
        )

        @model_validator(mode="after")
        def _attention_is_there(self) -> Self:
            if self.global_attention == "none" and (self.coverage_attn or self.context_gate):
                raise ValueError(
                    "-coverage_attn and -context_gate need attention, and -global_attention is none"
                )
            return self

    reads_final_state = True

    def __init__(self, options: Options, input_size: int, memory: MemoryShape) -> None:
        width = options.width
        super().__init__(output_size=width)
        self.start_state = StartState(memory, MemoryShape(width, options.state_parts, options.depth))
        self._layers = [
            Recurrent(options.rnn_type, width if n else input_size, width) for n in range(options.depth)
        ]
        self.layers = nn.ModuleList(self._layers)
        # The columns of the first layer's input matrix that read the fed output. Kept apart from those that
        # read the word, which can then be applied to all positions at once.
        gates = 4 if options.rnn_type == "LSTM" else 3
        self.feed = Linear(width, gates * width, bias=False) if options.input_feed else None
        self.attention = None
        if options.global_attention != "none":
            self.resize_memory = resize(memory.size, width)
            self.attention = GlobalAttention(
                options.global_attention, width, options.coverage_attn, options.global_attention_function
            )
        self.has_attention = self.attention is not None
        self.context_gate = None
        if options.context_gate:
            self.context_gate = ContextGate(
                options.context_gate, input_size + width * options.input_feed, width
            )
        self.dropout = Dropout(options.dropout)
        self.truncation = options.truncated_decoder
        is_luong = options.global_attention in ("dot", "general")
        has_more = options.coverage_attn or options.context_gate or options.truncated_decoder
        self._is_plain = is_luong and options.global_attention_function == "softmax" and not has_more

    def prepare(self, tgt: Layout, src: Layout, is_half: bool) -> None:
        tgt.derived(TimeMajor)

    def start(self, memory: Memory, attention: bool = False) -> RnnState:
        cells = self.start_state(memory)
        source = None
        if self.attention:
            source = self.attention.prepare(self.resize_memory(memory.states), memory.layout)
        return RnnState(cells, torch.zeros_like(cells[0][0]), source, Covered(), attention)

    def forward(self, tgt: Packed, state: RnnState) -> Decoded:
        order = tgt.layout.derived(TimeMajor)
        if self.feed and self._is_plain and not state.wants_attention and self._layers[0].fuses:
            return self._fused(tgt, order, state)
        if self.feed or self.truncation:
            return self._position_by_position(tgt, order, state)
        x = order.arrange(tgt.data)
        for number, (layer, cell) in enumerate(zip(self._layers, state.cells, strict=True)):
            start = tuple(part[order.by_length] for part in cell)
            x, _ = layer(self.dropout(x) if number else x, order.running, start)
        return self._attend(tgt.data, order.restore(x), state, tgt.layout)

    def step(self, x: Tensor, state: RnnState) -> Decoded:
        return self._advance(x, self._layers[0].input_gates(x), state)

    def _fused(self, tgt: Packed, order: TimeMajor, state: RnnState) -> Decoded:
        state.select(order.by_length, order.by_length)
        assert self.feed and self.attention and state.source
        inputs = [(self.feed.weight, self._layers[0].input_gates(order.arrange(tgt.data)).float())]
        inputs += [layer.input_weights for layer in self._layers[1:]]
        layers = [
            Layer(*own, layer.state_weight, *(part.float() for part in cell))
            for own, layer, cell in zip(inputs, self._layers, state.cells, strict=True)
        ]
        weight, rate = self.attention.output.weight, self.dropout.active_rate
        return Decoded(order.restore(fused_input_feed(layers, state.source, weight, order.running, rate)))

    def _position_by_position(self, tgt: Packed, order: TimeMajor, state: RnnState) -> Decoded:
        matmul, words = LoopMatmul(), order.arrange(tgt.data)
        state.select(order.by_length, order.by_length)
        steps: list[Decoded] = []
        all_gates = self._layers[0].input_gates(words)
        for x, gates in zip(words.split(order.running), all_gates.split(order.running), strict=True):
            if len(x) < len(state.output):
                state.select(slice(len(x)), slice(len(x)))
            if self.truncation and steps and len(steps) % self.truncation == 0:
                state.detach()
            steps.append(self._advance(x, gates, state, matmul))
        weights = [step.attention for step in steps if step.attention is not None]
        hidden = order.restore(torch.cat([step.hidden for step in steps]))
        return Decoded(hidden, order.restore(torch.cat(weights)) if weights else None)

    def _advance(self, x: Tensor, gates: Tensor, state: RnnState, matmul: Matmul | None = None) -> Decoded:
        if self.feed:
            gates = gates + self.feed(state.output, matmul)
            x = torch.cat([x, state.output], dim=1) if self.context_gate else x
        for number, layer in enumerate(self._layers):
            if number:
                gates = layer.input_gates(self.dropout(state.cells[number - 1][0]), matmul)
            state.cells[number] = layer.advance(gates, state.cells[number], matmul)
        decoded = self._attend(x, state.cells[-1][0], state, None, matmul)
        state.output = decoded.hidden
        return decoded

    def _attend(
        self, x: Tensor, top: Tensor, state: RnnState, layout: Layout | None, matmul: Matmul | None = None
    ) -> Decoded:
        """From the decoder's input and its top layer's output."""
        if not self.attention:
            return Decoded(self.dropout(top))
        output, weights = self.attention(top, state.source, state.covered, layout, matmul)
        if self.context_gate:
            output = self.context_gate(x, top, output, matmul)
        return Decoded(self.dropout(output), weights if state.wants_attention else None)
