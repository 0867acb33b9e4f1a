"""LSTM and GRU layers over tokens in time-major order, where a finished sequence costs nothing."""

from typing import Any, Literal

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence

from onmtlite.batch import Layout
from onmtlite.models.layers.fused_lstm import FusedLstm
from onmtlite.models.layers.loop_matmul import LoopMatmul
from onmtlite.models.layers.matmul import Matmul, MatmulModule, matmul_dtype
from onmtlite.models.shared_options import StackOptions
from onmtlite.runtime import kernels

CellState = tuple[Tensor, ...]  # (h,) for a GRU and (h, c) for an LSTM, each [B, D]


class RecurrentOptions(StackOptions):
    """RNN."""

    rnn_type: Literal["LSTM", "GRU"] = Field("LSTM", description="The recurrent cell.")

    @property
    def state_parts(self) -> int:
        return 2 if self.rnn_type == "LSTM" else 1


class TimeMajor:
    """Every sequence's first token, then every second token, and so on, with long sequences first.

    The sequences still running at any position are then the first rows of the position before.
    """

    def __init__(self, layout: Layout, reverse: bool = False) -> None:
        by_length = np.argsort(-layout.host_lengths, kind="stable")
        rank = np.argsort(by_length)
        running = layout.host_mask.sum(axis=0)
        positions = layout.host_positions
        if reverse:
            positions = layout.host_lengths[layout.host_rows] - 1 - positions
        slots = (running.cumsum() - running)[positions] + rank[layout.host_rows]
        self.running: list[int] = running.tolist()  # sequences at each position
        self.by_length, self.rank = (
            layout.tensor(by_length),
            layout.tensor(rank),
        )  # [B]: an order, its inverse
        self._slots, self._tokens = layout.tensor(slots), layout.tensor(np.argsort(slots))

    def arrange(self, x: Tensor) -> Tensor:
        return x.index_select(0, self._tokens)

    def restore(self, x: Tensor) -> Tensor:
        return x.index_select(0, self._slots)


class Recurrent(MatmulModule):
    """One layer in one direction. torch's module holds the weights, and runs them on a GPU."""

    def __init__(self, kind: str, input_size: int, width: int) -> None:
        super().__init__()
        self.is_lstm = kind == "LSTM"
        self.width = width
        self.cell = nn.LSTM(input_size, width) if self.is_lstm else nn.GRU(input_size, width)

    def forward(
        self, x: Tensor, running: list[int], state: CellState | None = None
    ) -> tuple[Tensor, CellState]:
        """Time-major [N, E] → the outputs [N, D], and each sequence's last state."""
        state = state or (x.new_zeros(running[0], self.width),) * (2 if self.is_lstm else 1)
        if self.fuses:
            gates, h, c = (own.float() for own in (self.input_gates(x), *state))
            outputs, *last = FusedLstm.apply(gates, self.state_weight, h, c, running)
            return outputs, tuple(last)
        return self.run_loop(x, running, state) if x.is_cpu else self.run_torch(x, running, state)

    @property
    def fuses(self) -> bool:
        """Whether the CPU's kernels can run the layer. With them, only its matmuls are ever bf16."""
        weight = self.state_weight
        return self.is_lstm and matmul_dtype(weight) in kernels.FLOATS and kernels.suit(weight)

    def run_torch(self, x: Tensor, running: list[int], state: CellState) -> tuple[Tensor, CellState]:
        # Autocast would run cuDNN in fp16 even when it asks for bf16, with which no loss is scaled.
        device, dtype = x.device.type, self._weights[0].dtype
        is_fp16 = torch.is_autocast_enabled(device) and torch.get_autocast_dtype(device) == torch.float16
        start = tuple(part[None].to(dtype).contiguous() for part in state)
        with torch.autocast(device, torch.float16, enabled=is_fp16):
            outputs, last = self.cell(
                PackedSequence(x.to(dtype), torch.tensor(running)), start if self.is_lstm else start[0]
            )
        return outputs.data, tuple(part[0] for part in (last if self.is_lstm else [last]))

    def run_loop(self, x: Tensor, running: list[int], state: CellState) -> tuple[Tensor, CellState]:
        matmul = LoopMatmul()
        outputs, ended = [], []
        for gates in self.input_gates(x).split(running):
            if len(gates) < len(state[0]):
                ended.append(tuple(part[len(gates) :] for part in state))
                state = tuple(part[: len(gates)] for part in state)
            state = self.advance(gates, state, matmul)
            outputs.append(state[0])
        return torch.cat(outputs), tuple(
            torch.cat(parts) for parts in zip(state, *reversed(ended), strict=True)
        )

    def input_gates(self, x: Tensor, matmul: Matmul | None = None) -> Tensor:
        """The part of the gates that does not depend on the state, and so needs no loop."""
        return (matmul or self.matmul)(x, *self.input_weights)

    def advance(self, gates: Tensor, state: CellState, matmul: Matmul | None = None) -> CellState:
        _, weight, _, bias = self._weights
        matmul = matmul or self.matmul
        if self.is_lstm:
            enter, forget, candidate, show = (gates + matmul(state[0], weight, None)).chunk(4, dim=1)
            cell = torch.addcmul(forget.sigmoid() * state[1], enter.sigmoid(), candidate.tanh())
            return show.sigmoid() * cell.tanh(), cell
        sizes = [2 * self.width, self.width]
        input_switches, input_candidate = gates.split(sizes, dim=1)
        state_switches, state_candidate = matmul(state[0], weight, bias).split(sizes, dim=1)
        reset, keep = (input_switches + state_switches).sigmoid().chunk(2, dim=1)
        candidate = torch.addcmul(input_candidate, reset, state_candidate).tanh()
        return (torch.addcmul(candidate, keep, state[0] - candidate),)

    @property
    def input_weights(self) -> tuple[Tensor, Tensor]:
        """The matrix and the bias. An LSTM's has the state's bias in it."""
        weight, _, bias, state_bias = self._weights
        return weight, bias + state_bias if self.is_lstm else bias

    @property
    def state_weight(self) -> Tensor:
        return self._weights[1]

    @property
    def _weights(self) -> tuple[Tensor, ...]:
        """For the input and for the state, then the two biases."""
        cell: Any = self.cell
        return cell.weight_ih_l0, cell.weight_hh_l0, cell.bias_ih_l0, cell.bias_hh_l0
