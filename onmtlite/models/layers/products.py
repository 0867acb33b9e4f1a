"""Matrix products with a weight, where nearly all of a model's time goes.

torch sends float32 products to MKL, which is slow on AMD processors and rearranges the weight at every
call. On x86 we call oneDNN instead, through the operators that torch's own compiler uses.
"""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.weak import WeakTensorKeyDictionary

Product = Callable[[Tensor, Tensor, Tensor | None], Tensor]  # (x, weight, bias), as F.linear

_HAS_ONEDNN = torch.backends.mkldnn.is_available() and torch.backends.mkl.is_available()
_FEWEST_MULTIPLICATIONS = 1 << 22  # in a smaller product, oneDNN's set-up costs more than it saves
_FEWEST_ROWS_CHARGED = 16  # fewer rows take about as long, as reading the weight dominates

_frozen = WeakTensorKeyDictionary()


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`F.linear`."""
    if not _suits_onednn(x, weight):
        return F.linear(x, weight, bias)
    if torch.is_grad_enabled():
        return _OneDnnLinear.apply(x, weight, bias)
    return _frozen[weight](x, bias) if weight in _frozen else _onednn(x, weight, bias)


def freeze(model: nn.Module) -> None:
    """Promise that the model's weights will not change, so that `linear` may keep them rearranged."""
    for weight in model.requires_grad_(False).parameters():
        _frozen[weight] = RepeatedProduct(weight.detach())


class RepeatedProduct:
    """Many products with one unchanging weight, outside autograd. The weight is rearranged only once."""

    def __init__(self, weight: Tensor) -> None:
        self._weight = weight
        self._rearranged: Tensor | None = None

    def __call__(self, x: Tensor, bias: Tensor | None = None) -> Tensor:
        if not _suits_onednn(x, self._weight):
            return F.linear(x, self._weight, bias)
        if self._rearranged is None:
            self._rearranged = torch.ops.mkldnn._reorder_linear_weight(self._weight, len(x))
        return _onednn(x, self._rearranged, bias)


def _suits_onednn(x: Tensor, weight: Tensor) -> bool:
    return (
        _HAS_ONEDNN
        and x.is_cpu
        and not torch.compiler.is_compiling()
        and max(len(x), _FEWEST_ROWS_CHARGED) * weight.numel() >= _FEWEST_MULTIPLICATIONS
        and x.dim() == 2
        and x.dtype == weight.dtype == torch.float32
        and not torch.is_autocast_enabled("cpu")
    )


def _onednn(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")


class _OneDnnLinear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(x, weight)
        return _onednn(x, weight, bias)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = ctx.saved_tensors
        for_x, for_weight, for_bias = ctx.needs_input_grad
        return (
            _onednn(grad, weight.T) if for_x else None,
            grad.T @ x if for_weight else None,  # oneDNN would first copy the transpose
            grad.sum(dim=0) if for_bias else None,
        )
