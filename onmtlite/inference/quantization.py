"""The native engine's -compute_type: weights and activations of 16 bits, or matmuls in int8."""

import logging

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from onmtlite.errors import UserError
from onmtlite.models.front_ends.base import ConvolutionFrontEnd
from onmtlite.models.layers.linear import Linear
from onmtlite.models.layers.matmul import padded_vocabulary
from onmtlite.models.layers.packed_matmul import PackedMatmul
from onmtlite.models.layers.private_ops import has_int8_linear, int8_layout, int8_linear
from onmtlite.models.seq2seq import Seq2Seq
from onmtlite.runtime import kernels
from onmtlite.runtime.devices import has_fast_bf16, has_fast_fp16

logger = logging.getLogger(__name__)

_FEWEST_WEIGHTS = 1 << 18  # without our kernels, a smaller matrix is faster in float32
_HALF_TYPES = {"bfloat16": (torch.bfloat16, has_fast_bf16), "float16": (torch.float16, has_fast_fp16)}


def convert(model: Seq2Seq, compute_type: str, device: torch.device) -> None:
    """Move a frozen model to the device, and give it that arithmetic."""
    model.to(device, _dtype(model, compute_type, device))
    output = model.generator.projection
    if (padded := padded_vocabulary(output.weight, output.bias))[0] is not output.weight:
        output.matmul = lambda x, weight, _: F.linear(x, *padded)[:, : len(weight)]
    if compute_type != "int8":
        return
    if device.type != "cpu" or not (kernels.library() or has_int8_linear()):
        raise UserError(f"On this {device.type} device, -compute_type int8 needs -engine ctranslate2.")
    for layer in model.modules():
        if isinstance(layer, Linear) and (kernels.library() or layer.weight.numel() >= _FEWEST_WEIGHTS):
            layer.matmul = Int8Matmul(layer.weight)


def _dtype(model: Seq2Seq, compute_type: str, device: torch.device) -> torch.dtype:
    if compute_type == "int8_float16":
        raise UserError("-compute_type int8_float16 needs -engine ctranslate2.")
    if compute_type not in _HALF_TYPES:
        return torch.float32
    has_convolutions = isinstance(model.src_embeddings, ConvolutionFrontEnd)
    if not model.is_transformer or has_convolutions or model.generator.copies:
        raise UserError(
            f"-compute_type {compute_type} needs a Transformer that reads text, without -copy_attn, "
            "or Whisper."
        )
    dtype, is_fast = _HALF_TYPES[compute_type]
    if not is_fast(device):
        logger.warning(f"This {device.type} device has no {compute_type} arithmetic, so float32 is used.")
        return torch.float32
    return dtype


class Int8Matmul:
    """Each row of the weight and of the input has its own scale, so a line's neighbours change nothing."""

    def __init__(self, weight: Tensor) -> None:
        self._scales = weight.abs().amax(dim=1).clamp_(min=1e-20) / _weight_levels()
        levels = (weight / self._scales[:, None]).round_().to(torch.int8)
        self._packed = PackedMatmul(levels, self._scales) if kernels.suit(weight) else None
        if not self._packed:
            self._weight, self._zero_points = int8_layout(levels), torch.zeros(len(weight), dtype=torch.long)

    def packed(self, weight: Tensor) -> PackedMatmul | None:
        return self._packed

    def __call__(self, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        if self._packed:
            return self._packed(x, bias)
        peaks = x.abs().amax(dim=-1, keepdim=True).clamp_(min=1e-20)
        shifted = (x * (127 / peaks)).add_(128.5)  # the half makes the conversion round
        levels = torch.from_numpy(shifted.numpy().astype(np.uint8))  # NumPy's is vectorised
        y = int8_linear(levels, 1 / 127, 128, self._weight, self._scales, self._zero_points)
        return y.mul_(peaks) if bias is None else torch.addcmul(bias, y, peaks, out=y)


def _weight_levels() -> int:
    """Without VNNI, x86 adds pairs of products in 16 bits, which weights of 8 bits would overflow."""
    abilities = torch.cpu.get_capabilities()
    has_vnni = torch.backends.cpu.get_cpu_capability() == "AVX512" and abilities.get("avx512_vnni")
    return 64 if abilities.get("sse2") and not has_vnni else 127
