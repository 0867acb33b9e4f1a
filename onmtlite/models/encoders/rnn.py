"""Recurrent encoders, in one direction and in both."""

from typing import Literal, Self

import torch
from pydantic import Field, model_validator
from torch import Tensor, nn

from onmtlite.batch import Layout, Memory, Packed
from onmtlite.models.encoders.base import Encoder
from onmtlite.models.layers.dropout import Dropout
from onmtlite.models.layers.linear import Linear
from onmtlite.models.layers.recurrent import Recurrent, RecurrentOptions, TimeMajor
from onmtlite.models.shared_options import EncoderStackOptions
from onmtlite.registry import encoders


@encoders.register("rnn")
class RnnEncoder(Encoder):
    class Options(Encoder.Options, EncoderStackOptions, RecurrentOptions):
        """RNN."""

        bridge: bool = Field(False, description="Pass the last state through a layer before the decoder.")

    directions = 1
    bridges_neighbours = False

    def __init__(self, options: Options, input_size: int) -> None:
        super().__init__(options.width, options.state_parts, options.depth)
        width = options.width // self.directions
        self.layers = nn.ModuleList(
            Recurrent(options.rnn_type, options.width if layer else input_size, width)
            for layer in range(options.depth)
            for _ in range(self.directions)
        )
        self.dropout = Dropout(options.dropout)
        bridges = options.state_parts if options.bridge else 0
        self.bridges = nn.ModuleList(
            Linear(options.depth * width, options.depth * width) for _ in range(bridges)
        )

    def prepare(self, src: Layout, is_half: bool) -> None:
        self._orders(src)

    def _orders(self, layout: Layout) -> list[TimeMajor]:
        return [layout.derived(TimeMajor, bool(direction)) for direction in range(self.directions)]

    def forward(self, src: Packed) -> Memory:
        orders = self._orders(src.layout)
        x, last_states = src.data, []
        for first in range(0, len(self.layers), self.directions):
            x = self.dropout(x) if first else x
            outputs = []
            for direction, order in enumerate(orders):
                output, last = self.layers[first + direction](order.arrange(x), order.running)
                outputs.append(order.restore(output))
                last_states.append(last)
            x = torch.cat(outputs, dim=1)
        final = tuple(
            self._final(part, states, orders[0]) for part, states in enumerate(zip(*last_states, strict=True))
        )
        return Memory(x, src.layout, final)

    def _final(self, part: int, states: tuple[Tensor, ...], order: TimeMajor) -> Tensor:
        """The h or c of every layer and direction → [layers, B, D]."""
        final = torch.stack(states, dim=1)[order.rank].unflatten(
            1, (-1, self.directions)
        )  # [B, layers, 2, d]
        if self.bridges and self.bridges_neighbours:
            final = self.bridges[part](final.view(len(final) * self.directions, -1)).relu().view(final.shape)
        elif self.bridges:
            by_direction = final.transpose(1, 2)
            bridged = self.bridges[part](by_direction.flatten(2).flatten(0, 1)).relu()
            final = bridged.view(by_direction.shape).transpose(1, 2)
        return final.flatten(2).transpose(0, 1)


@encoders.register("brnn")
class BidirectionalRnnEncoder(RnnEncoder):
    class Options(RnnEncoder.Options):
        """RNN."""

        bridge_groups: Literal["direction", "adjacent"] = Field(
            "direction",
            description="Which last states of a brnn cross the bridge together; OpenNMT-py's are adjacent.",
        )

        def idle(self) -> set[str]:
            return set() if self.bridge else {"bridge_groups"}

        @model_validator(mode="after")
        def _width_is_even(self) -> Self:
            if self.width % 2:
                raise ValueError(f"brnn gives each direction half of the width, so {self.width} must be even")
            return self

    directions = 2

    def __init__(self, options: Options, input_size: int) -> None:
        super().__init__(options, input_size)
        self.bridges_neighbours = options.bridge_groups == "adjacent"
