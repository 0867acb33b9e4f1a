"""OpenNMT's default decoder in one node of autograd: LSTM layers, Luong's attention and input feeding.

`RnnDecoder._position_by_position` is the same arithmetic in plain torch. Only what the next position needs
is done inside the loops; each weight's gradient is one matmul after them.
"""

from collections.abc import Sequence
from itertools import chain
from typing import Any, NamedTuple

import torch
from torch import Tensor

from onmtlite.models.layers.dropout import cut_mask
from onmtlite.models.layers.fused_lstm import LstmSteps, Positions
from onmtlite.models.layers.global_attention import Attendable
from onmtlite.models.layers.matmul import converted, weight_gradient
from onmtlite.models.layers.packed_matmul import PackedMatmul


class Layer(NamedTuple):
    """The first layer's input is the fed output, and its `start` holds the words' part of the gates."""

    input_weight: Tensor
    start: Tensor  # of the gates: [N, 4 × D], or the bias
    state_weight: Tensor
    h: Tensor
    c: Tensor


def fused_input_feed(
    layers: Sequence[Layer], source: Attendable, output_weight: Tensor, running: list[int], dropout: float
) -> Tensor:
    """Time-major outputs [N, D]. Sequences are in the order of their lengths."""
    attention = source.keys.float(), source.values.float(), output_weight
    return _InputFeed.apply(running, dropout, source.bias.float(), *attention, *chain(*layers))


class _InputFeed(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, running: list[int], dropout: float, bias: Tensor, *tensors: Tensor) -> Tensor:
        keys, values, output_weight, *rest = tensors
        size = len(Layer._fields)
        layers = [Layer(*rest[first : first + size]) for first in range(0, len(rest), size)]
        layers = [
            Layer(converted(own.input_weight), own.start, converted(own.state_weight), own.h, own.c)
            for own in layers
        ]
        ctx.loop = _Loop(
            layers, Attendable(keys, values, bias), converted(output_weight), Positions(running), dropout
        )
        with torch.autocast("cpu", enabled=False):
            return ctx.loop.forward()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        with torch.autocast("cpu", enabled=False):
            return None, None, None, *vars(ctx).pop("loop").backward(grad)


class _Loop:
    """The weights may be bf16; all else is float32."""

    def __init__(
        self, layers: list[Layer], source: Attendable, output_weight: Tensor, at: Positions, dropout: float
    ) -> None:
        self._layers, self._source, self._output_weight, self._at = layers, source, output_weight, at
        shape, new = (len(at.positions), len(output_weight)), source.keys.new_empty
        self._steps = [
            LstmSteps(new(shape[0], 4 * shape[1]), layer.state_weight, layer.h, layer.c, at)
            for layer in layers
        ]
        # Each layer's input, and the dropout on it. The first one's is that of the decoder's output.
        self._inputs = [source.keys.new_zeros(shape) for _ in layers]
        self._masks = [
            cut_mask(shape, torch.float32, dropout) if dropout else torch.ones(()).expand(shape)
            for _ in layers
        ]
        self._weights = new(shape[0], 1, source.keys.shape[1])
        self._joined, self._attended = new(shape[0], 2 * shape[1]), new(shape)

    def forward(self) -> Tensor:
        projections = [PackedMatmul(layer.input_weight) for layer in self._layers]
        project_output, outputs = PackedMatmul(self._output_weight), torch.empty_like(self._attended)
        for position, (rows, count) in enumerate(zip(self._at.rows, self._at.running, strict=True)):
            if position:
                self._inputs[0][rows] = outputs[self._at.rows[position - 1]][:count]
            for number, (layer, steps) in enumerate(zip(self._layers, self._steps, strict=True)):
                start = layer.start if number else layer.start[rows]
                projections[number](self._inputs[number][rows], start, out=steps.gates[rows])
                top = steps.forward(position)
                if number + 1 < len(self._layers):
                    torch.mul(top, self._masks[number + 1][rows], out=self._inputs[number + 1][rows])
            source = self._source[:count]
            scores = torch.baddbmm(source.bias, top[:, None], source.keys.mT)
            weights = torch.softmax(scores, dim=2, out=self._weights[rows])
            joined = torch.cat([(weights @ source.values)[:, 0], top], dim=1, out=self._joined[rows])
            attended = project_output(joined, out=self._attended[rows]).tanh_()
            torch.mul(attended, self._masks[0][rows], out=outputs[rows])
        return outputs

    def backward(self, grad: Tensor) -> list[Tensor]:
        """The gradients of the keys, the values, the output's weight and then each layer's tensors."""
        projections = [PackedMatmul(layer.input_weight.T) for layer in self._layers]
        project_output, width = PackedMatmul(self._output_weight.T), grad.shape[1]
        for_fed = torch.zeros_like(self._layers[0].h, memory_format=torch.contiguous_format)
        for steps in self._steps:
            steps.turn_back(for_fed, for_fed)
        for_projected = (1 - self._attended.square()).mul_(self._masks[0])
        for_joined, for_scores = torch.empty_like(self._joined), torch.empty_like(self._weights)
        for position in reversed(range(len(self._at.rows))):
            rows, count = self._at.rows[position], self._at.running[position]
            source, weights = self._source[:count], self._weights[rows]
            project_output(for_projected[rows].mul_(grad[rows] + for_fed[:count]), out=for_joined[rows])
            for_context, for_top = for_joined[rows, None].split(width, dim=2)
            weighted = (for_context @ source.values.mT).mul_(weights)
            torch.addcmul(
                weighted, weights, weighted.sum(dim=2, keepdim=True), value=-1, out=for_scores[rows]
            )
            for_output = torch.baddbmm(for_top, for_scores[rows], source.keys)[:, 0]
            for number in reversed(range(len(self._layers))):
                for_gates = self._steps[number].backward(position, for_output)
                if number:
                    for_output = projections[number](for_gates).mul_(self._masks[number][rows])
                elif position:
                    projections[0](for_gates, out=for_fed[:count])
        del projections, project_output
        dtype = self._output_weight.dtype
        grads = [
            self._by_sequence(for_scores[:, 0]).mT @ self._by_sequence(self._joined[:, width:]),
            self._by_sequence(self._weights[:, 0]).mT @ self._by_sequence(for_joined[:, :width]),
            weight_gradient(for_projected.to(dtype), self._joined.to(dtype)),
        ]
        for number, (steps, x) in enumerate(zip(self._steps, self._inputs, strict=True)):
            for_start = steps.gates.sum(dim=0) if number else steps.gates
            grads += [
                weight_gradient(steps.gates.to(dtype), x.to(dtype)),
                for_start,
                steps.for_weight(),
                steps.for_h,
                steps.for_c,
            ]
        return grads

    def _by_sequence(self, x: Tensor) -> Tensor:
        """[N, X] → [B, T, X], filled with zeros."""
        padded = x.new_zeros(self._at.running[0], len(self._at.running), x.shape[1])
        padded[self._at.sequences, self._at.positions] = x
        return padded
