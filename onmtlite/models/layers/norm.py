"""LayerNorm and RMSNorm. Their statistics are float32, and their output has the type of their input."""

from typing import Any, Literal

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from onmtlite.options import Options
from onmtlite.runtime import kernels


class NormOptions(Options):
    """Norms."""

    layer_norm: Literal["standard", "rms"] = Field("standard", description="LayerNorm or RMSNorm.")
    norm_eps: float = Field(1e-6, gt=0, lt=1, description="The epsilon that norms add to the variance.")


def layer_norm(width: int, options: NormOptions | None = None) -> "LayerNorm | RmsNorm":
    options = options or NormOptions()
    return (RmsNorm if options.layer_norm == "rms" else LayerNorm)(width, eps=options.norm_eps)


class LayerNorm(nn.LayerNorm):
    @property
    def for_kernel(self) -> tuple[Tensor, Tensor | None, bool, float]:
        return self.weight, self.bias, True, self.eps

    def forward(self, input: Tensor) -> Tensor:
        if _suits_kernel(input, self.weight):
            return by_kernel(input, *self.for_kernel)
        # The CPU's operator takes float32 weights with bf16.
        if input.is_cpu or input.dtype == self.weight.dtype:
            return F.layer_norm(input, self.normalized_shape, self.weight, self.bias, self.eps)
        weight, bias = self.weight.to(input.dtype), self.bias.to(input.dtype)
        with torch.autocast(input.device.type, enabled=False):  # which would widen the input and the output
            return F.layer_norm(input, self.normalized_shape, weight, bias, self.eps)


class RmsNorm(nn.RMSNorm):
    eps: float

    @property
    def for_kernel(self) -> tuple[Tensor, Tensor | None, bool, float]:
        return self.weight, None, False, self.eps

    def forward(self, input: Tensor) -> Tensor:
        if _suits_kernel(input, self.weight):
            return by_kernel(input, *self.for_kernel)
        with torch.autocast(input.device.type, enabled=False):
            return F.rms_norm(input, self.normalized_shape, self.weight.to(input.dtype), self.eps)


def _suits_kernel(x: Tensor, weight: Tensor) -> bool:
    return kernels.suit(x, dtypes=kernels.FLOATS) and weight.dtype in kernels.FLOATS


def by_kernel(x: Tensor, weight: Tensor, bias: Tensor | None, centres: bool, eps: float) -> Tensor:
    run = _Norm.apply if torch.is_grad_enabled() else _run
    return run(x.contiguous(), weight, bias, centres, eps)


def _run(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    centres: bool,
    eps: float,
    grad: Tensor | None = None,
    for_weights: Tensor | None = None,
) -> Tensor:
    y, size, width = torch.empty_like(x), x.numel(), weight.shape[0]
    assert x.shape[-1] == width
    settings = size // width, width, centres, x.dtype == torch.bfloat16, weight.dtype == torch.bfloat16
    kernels.run(
        "norm",
        kernels.blocks(size // width),
        size,
        x,
        weight,
        bias,
        grad,
        y,
        for_weights,
        *settings,
        float(eps),
    )
    return y


class _Norm(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, centres: bool, eps: float
    ) -> Tensor:
        ctx.save_for_backward(x, weight)
        ctx.centres, ctx.eps = centres, eps
        return _run(x, weight, bias, centres, eps)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = ctx.saved_tensors
        by_block = x.new_zeros(
            (kernels.blocks(x.numel() // len(weight)), 2, len(weight)), dtype=torch.float32
        )
        for_x = _run(x, weight, None, ctx.centres, ctx.eps, grad.contiguous(), by_block)
        for_weight, for_bias = by_block.sum(dim=0)
        return for_x, for_weight, for_bias if ctx.needs_input_grad[2] else None, None, None
