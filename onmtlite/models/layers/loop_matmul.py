"""Matmuls inside a loop over positions."""

from typing import Any

import torch
from torch import Tensor

from onmtlite.models.layers.matmul import RepeatedMatmul, converted, linear, matmul_dtype, weight_gradient


class LoopMatmul:
    """`linear` for the steps of one loop.

    Autograd would make and add up a weight-sized gradient at every step. This notes each step's input and
    output gradient, and gets each weight's gradient from one matmul over all steps. Under autocast, each
    weight is converted once.
    """

    def __init__(self) -> None:
        self._uses: dict[Tensor, tuple[Tensor, _Steps]] = {}

    def __call__(self, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        if not weight.requires_grad:
            return linear(x, weight, bias)
        if weight not in self._uses:
            steps = _Steps(converted(weight))
            self._uses[weight] = _AllSteps.apply(weight, steps), steps
        y = _OneStep.apply(x.to(matmul_dtype(weight)), *self._uses[weight])
        return y if bias is None else y + bias.to(y.dtype)


class _Steps:
    def __init__(self, weight: Tensor) -> None:
        self.forward, self.backward = RepeatedMatmul(weight), RepeatedMatmul(weight.T)
        self.notes: list[tuple[Tensor, Tensor]] = []


class _AllSteps(torch.autograd.Function):
    """Every step depends on this node, so its backward runs after all of theirs."""

    @staticmethod
    def forward(ctx: Any, weight: Tensor, steps: _Steps) -> Tensor:
        ctx.steps = steps
        ctx.set_materialize_grads(False)
        return weight.view_as(weight)

    @staticmethod
    def backward(ctx: Any, _: None) -> tuple[Tensor, None]:
        inputs, grads = (torch.cat(column) for column in zip(*ctx.steps.notes, strict=True))
        ctx.steps.notes.clear()
        return weight_gradient(grads, inputs), None


class _OneStep(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, steps: _Steps) -> Tensor:
        ctx.save_for_backward(x)
        ctx.steps = steps
        return steps.forward(x)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, None, None]:
        ctx.steps.notes.append((ctx.saved_tensors[0], grad))
        return ctx.steps.backward(grad) if ctx.needs_input_grad[0] else None, None, None
