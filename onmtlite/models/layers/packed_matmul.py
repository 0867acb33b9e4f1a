"""Matmuls by our own kernel, with a weight that is rearranged once. Few rows are nearly as efficient as many."""

import ctypes
from functools import cache

import torch
import torch.nn.functional as F
from torch import Tensor

from onmtlite.runtime import kernels


class PackedMatmul:
    """`F.linear` in float32, outside autograd. With `scales` [outputs], the weight is int8.

    A row's result depends neither on the other rows nor on the threads.
    """

    def __init__(self, weight: Tensor, scales: Tensor | None = None) -> None:
        self._outputs, self._inputs = weight.shape
        self._scales, self._offsets = scales, None
        if scales is not None:
            self._offsets = 128 * weight.sum(dim=1, dtype=torch.int32)  # the input's zero is 128
            weight = F.pad(weight, (0, -self._inputs % 4)).contiguous().view(torch.int32)
        self._panels, depth = -(-self._outputs // _panel_width()), weight.shape[1]
        self._packed = weight.new_empty(self._panels, depth, _panel_width())
        kernels.run(
            "pack", self._panels, weight.numel(), weight, *weight.shape, *weight.stride(), self._packed
        )

    def __call__(self, x: Tensor, start: Tensor | None = None, out: Tensor | None = None) -> Tensor:
        """`start` is a bias, or a matrix, that is added. It may be `out`. Both must be contiguous."""
        rows, inputs = x.shape
        assert inputs == self._inputs and x.dtype == torch.float32
        x = x if x.stride(1) == 1 else x.contiguous()
        out = x.new_empty(rows, self._outputs) if out is None else out
        start_stride = 0 if start is None or start.dim() == 1 else self._outputs
        parts, size = min(torch.get_num_threads(), self._panels), rows * inputs * self._outputs // 8
        weight = self._packed, self._scales, self._offsets
        shape = rows, inputs, self._outputs, x.stride(0), start_stride
        if rows:
            kernels.run("matmul", parts, size, x, *weight, start, out, *shape)
        return out


@cache
def _panel_width() -> int:
    assert (library := kernels.library())
    return ctypes.c_int64.in_dll(library, "panel_width").value
