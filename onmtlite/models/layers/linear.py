"""Matrix products with a weight, where nearly all of a model's time goes."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

Product = Callable[[Tensor, Tensor, Tensor | None], Tensor]  # (x, weight, bias), as F.linear


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return F.linear(x, weight, bias)


class Linear(nn.Linear):
    """With `parts`, that many projections of the same input side by side, in one product."""

    def __init__(self, input_size: int, output_size: int, bias: bool = True, parts: int = 1) -> None:
        super().__init__(input_size, parts * output_size, bias)
        self.parts = parts

    def forward(self, input: Tensor, product: Product = linear) -> Tensor:
        return product(input, self.weight, self.bias)


def resize(input_size: int, output_size: int) -> nn.Module:
    """A projection between two widths, or nothing if they are equal."""
    return nn.Identity() if input_size == output_size else Linear(input_size, output_size, bias=False)


class LoopProduct:
    """`linear` for the steps of one loop over positions.

    Autograd would make and add up a weight-sized gradient at every step. This notes each step's input and
    output gradient, and gets each weight's gradient from one product over all steps.
    """

    def __init__(self) -> None:
        self._taps: dict[Tensor, tuple[Tensor, list[tuple[Tensor, Tensor]]]] = {}

    def __call__(self, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        if not (torch.is_grad_enabled() and weight.requires_grad):
            return linear(x, weight, bias)
        if weight not in self._taps:
            notes: list[tuple[Tensor, Tensor]] = []
            self._taps[weight] = _CollectSteps.apply(weight, notes), notes
        y = _Step.apply(x, *self._taps[weight])
        return y if bias is None else y + bias


class _CollectSteps(torch.autograd.Function):
    """Every step depends on this node, so its backward runs after all of theirs."""

    @staticmethod
    def forward(ctx: Any, weight: Tensor, notes: list[tuple[Tensor, Tensor]]) -> Tensor:
        ctx.notes = notes
        ctx.set_materialize_grads(False)
        return weight.view_as(weight)

    @staticmethod
    def backward(ctx: Any, _: None) -> tuple[Tensor, None]:
        inputs, grads = (torch.cat(column) for column in zip(*ctx.notes, strict=True))
        ctx.notes.clear()
        return grads.T @ inputs, None


class _Step(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, notes: list[tuple[Tensor, Tensor]]) -> Tensor:
        ctx.save_for_backward(x, weight)
        ctx.notes = notes
        return linear(x, weight)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, None, None]:
        x, weight = ctx.saved_tensors
        ctx.notes.append((x, grad))
        return linear(grad, weight.T) if ctx.needs_input_grad[0] else None, None, None
