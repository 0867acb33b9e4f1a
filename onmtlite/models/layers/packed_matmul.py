"""Matmuls by our own kernel, with a weight that is rearranged once. Few rows are nearly as efficient as many."""

import torch
from torch import Tensor

from onmtlite.runtime import kernels


class PackedMatmul:
    """`F.linear` outside autograd, in the weight's type. With `scales` [outputs], that is int8.

    The input and the result are float32, or with a bf16 weight also bf16. A row's result depends neither on
    the other rows nor on the threads.
    """

    def __init__(self, weight: Tensor, scales: Tensor | None = None) -> None:
        self._outputs, self._inputs = weight.shape
        self._scales, self._offsets, self._bytes = scales, None, weight.itemsize
        if scales is not None:
            self._offsets = 128 * weight.sum(dim=1, dtype=torch.int32)  # the input's zero is 128
        width = kernels.constant("panel_width")
        self._panels, words = -(-self._outputs // width), -(-self._inputs * self._bytes // 4)
        self._packed = weight.new_empty((self._panels, words, width), dtype=torch.int32)
        fields = weight, *weight.shape, *weight.stride(), self._bytes, self._packed
        kernels.run("pack", self._panels, weight.numel(), *fields)

    def __call__(self, x: Tensor, start: Tensor | None = None, out: Tensor | None = None) -> Tensor:
        """`start` is a bias, or matrix, that is added. It may be `out`. Both must be contiguous."""
        rows, inputs = x.shape
        is_transposed = x.stride(1) != 1 and x.stride(0) == 1 and self._bytes == 4
        x = x if is_transposed or x.stride(1) == 1 else x.contiguous()
        out = x.new_empty(rows, self._outputs) if out is None else out
        are_bf16 = [own is not None and own.dtype == torch.bfloat16 for own in (x, start, out)]
        assert inputs == self._inputs and (self._bytes == 2 or not any(are_bf16))
        start_stride = 0 if start is None or start.dim() == 1 else self._outputs
        splits_rows = rows > self._outputs
        parts = min(torch.get_num_threads(), rows if splits_rows else self._panels)
        fields = x, self._packed, self._scales, self._offsets, start, out, self._bytes
        shape = rows, inputs, self._outputs, x.stride(int(is_transposed)), start_stride, *are_bf16
        kernels.run(
            "matmul", parts, rows * inputs * self._outputs // 8, *fields, *shape, splits_rows, is_transposed
        )
        return out
