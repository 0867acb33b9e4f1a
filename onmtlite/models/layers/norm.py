"""LayerNorm and RMSNorm. Their statistics are float32, and their output has the type of their input."""

from typing import Any, Literal

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from onmtlite.models.layers.private_ops import has_layer_norm_gradient, layer_norm_gradient
from onmtlite.options import Options


class NormOptions(Options):
    """Norms."""

    layer_norm: Literal["standard", "rms"] = Field("standard", description="LayerNorm or RMSNorm.")
    norm_eps: float = Field(1e-6, gt=0, lt=1, description="The epsilon that norms add to the variance.")


def layer_norm(width: int, options: NormOptions | None = None) -> nn.LayerNorm | nn.RMSNorm:
    options = options or NormOptions()
    return (RmsNorm if options.layer_norm == "rms" else LayerNorm)(width, eps=options.norm_eps)


class LayerNorm(nn.LayerNorm):
    def forward(self, input: Tensor) -> Tensor:
        if (
            input.is_cpu or input.dtype == self.weight.dtype
        ):  # the CPU's kernel takes float32 weights with bf16
            return F.layer_norm(input, self.normalized_shape, self.weight, self.bias, self.eps)
        weight, bias = self.weight.to(input.dtype), self.bias.to(input.dtype)
        with torch.autocast(input.device.type, enabled=False):  # which would widen the input and the output
            return F.layer_norm(input, self.normalized_shape, weight, bias, self.eps)


class RmsNorm(nn.RMSNorm):
    def forward(self, input: Tensor) -> Tensor:
        if input.is_cpu and not torch.compiler.is_compiling() and has_layer_norm_gradient():
            return _RmsNormOnCpu.apply(input, self.weight, self.eps)
        with torch.autocast(input.device.type, enabled=False):
            return F.rms_norm(input, self.normalized_shape, self.weight.to(input.dtype), self.eps)


class _RmsNormOnCpu(torch.autograd.Function):
    """torch has no CPU kernel for it, and its formula keeps and passes over several copies of the input."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, eps: float) -> Tensor:
        wide = x.float()
        length = torch.linalg.vector_norm(wide, dim=-1, keepdim=True)
        inverse_rms = length.square_().div_(len(weight)).add_(eps).rsqrt_()
        ctx.save_for_backward(x, inverse_rms, weight)
        return (wide * inverse_rms).mul_(weight).to(x.dtype)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor | None, None]:
        """LayerNorm's gradient at a mean of zero, without its term for the mean."""
        x, inverse_rms, weight = ctx.saved_tensors
        grad, weight, no_mean = grad.contiguous(), weight.float(), torch.zeros_like(inverse_rms)
        for_x, for_weight = layer_norm_gradient(
            grad, x, no_mean, inverse_rms, weight, ctx.needs_input_grad[1]
        )
        of_mean = (grad @ weight.to(grad.dtype))[..., None] * inverse_rms / len(weight)
        return for_x.add_(of_mean.to(for_x.dtype)), for_weight, None
