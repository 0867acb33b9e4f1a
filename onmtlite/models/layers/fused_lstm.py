"""An LSTM layer by the CPU's kernels. Its backward pass is written out, so no position builds a graph."""

from itertools import accumulate
from typing import Any

import numpy as np
import torch
from torch import Tensor

from onmtlite.models.layers.matmul import converted, weight_gradient
from onmtlite.models.layers.packed_matmul import PackedMatmul
from onmtlite.runtime import kernels


class Positions:
    """The rows of each position among time-major tokens, given how many sequences are running at each."""

    def __init__(self, running: list[int]) -> None:
        self.running, ends = running, list(accumulate(running))
        self.rows = [slice(end - count, end) for end, count in zip(ends, running, strict=True)]
        self.positions = np.repeat(np.arange(len(running)), running)  # [N]
        self.sequences = np.concatenate([np.arange(count) for count in running])  # [N]
        # In a buffer of states, the start's come before the tokens'.
        self.state_starts = [0, *(running[0] + rows.start for rows in self.rows)]

    def earlier_states(self) -> Tensor:
        """[N]: for each token, the state that it follows."""
        return torch.from_numpy(np.array(self.state_starts)[self.positions] + self.sequences)

    def last_states(self) -> Tensor:
        """[B]"""
        lengths = np.bincount(self.sequences)
        return torch.from_numpy(np.array(self.state_starts)[lengths] + np.arange(len(lengths)))


class LstmSteps:
    """A layer's pass over the positions, forwards and then once backwards, outside autograd.

    `gates` [N, 4 × D] is the input's part. It is overwritten, and ends as the gradient of the gates.
    The weight may be bf16; all else is float32.
    """

    def __init__(self, gates: Tensor, weight: Tensor, h: Tensor, c: Tensor, positions: Positions) -> None:
        assert gates.is_contiguous() and h.shape == c.shape == (positions.running[0], gates.shape[1] // 4)
        self.gates, self._weight, self._positions, self._width = gates, weight, positions, h.shape[1]
        self.h, self.c = (h.new_empty(len(h) + len(gates), self._width) for _ in range(2))
        self.h[: len(h)], self.c[: len(c)] = h, c
        self._matmul: PackedMatmul | None = PackedMatmul(weight)

    def forward(self, position: int) -> Tensor:
        gates, earlier, now = self._at(position)
        assert self._matmul
        self._matmul(self.h[earlier], out=gates, accumulates=True)
        states = self.c[earlier], self.c[now], self.h[now]
        kernels.run("lstm_forward", len(gates), gates.numel(), gates, *states, self._width)
        if position == len(self._positions.running) - 1:
            self._matmul = None  # a whole copy of the weight
        return states[2]

    def turn_back(self, for_h: Tensor, for_c: Tensor) -> None:
        """Given the gradients of the last states. These attributes end as those of the start."""
        self.for_h, self.for_c = (x.clone(memory_format=torch.contiguous_format) for x in (for_h, for_c))
        self._matmul = PackedMatmul(self._weight.T)

    def backward(self, position: int, for_output: Tensor) -> Tensor:
        gates, earlier, now = self._at(position)
        assert self._matmul
        fields = self.c[earlier], self.c[now], for_output.contiguous(), self.for_h, self.for_c, self._width
        kernels.run("lstm_backward", len(gates), gates.numel(), gates, *fields)
        self._matmul(gates, out=self.for_h[: len(gates)])
        if not position:
            self._matmul = None
        return gates

    def for_weight(self) -> Tensor:
        earlier = self.h.to(self._weight.dtype).index_select(0, self._positions.earlier_states())
        return weight_gradient(self.gates.to(earlier.dtype), earlier)

    def _at(self, position: int) -> tuple[Tensor, slice, slice]:
        count, starts = self._positions.running[position], self._positions.state_starts
        earlier, now = (slice(start, start + count) for start in starts[position : position + 2])
        return self.gates[self._positions.rows[position]], earlier, now


class FusedLstm(torch.autograd.Function):
    """The input's gates, the state's weight and the start → the outputs, and the last h and c."""

    @staticmethod
    def forward(
        ctx: Any, gates: Tensor, weight: Tensor, h: Tensor, c: Tensor, running: list[int]
    ) -> tuple[Tensor, Tensor, Tensor]:
        ctx.positions = positions = Positions(running)
        ctx.steps = steps = LstmSteps(gates.detach(), converted(weight), h, c, positions)
        for position in range(len(running)):
            steps.forward(position)
        last = positions.last_states()
        return steps.h[len(h) :], steps.h[last], steps.c[last]

    @staticmethod
    def backward(ctx: Any, for_outputs: Tensor, for_h: Tensor, for_c: Tensor) -> tuple[Tensor | None, ...]:
        steps: LstmSteps = vars(ctx).pop("steps")
        steps.turn_back(for_h, for_c)
        for position, rows in reversed(list(enumerate(ctx.positions.rows))):
            steps.backward(position, for_outputs[rows])
        for_weight = steps.for_weight() if ctx.needs_input_grad[1] else None
        return steps.gates, for_weight, steps.for_h, steps.for_c, None
