"""Matmuls by our own kernel, with a weight rearranged once. Few rows are nearly as efficient as many."""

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

    def __call__(
        self, x: Tensor, start: Tensor | None = None, out: Tensor | None = None, accumulates: bool = False
    ) -> Tensor:
        """`start` is a bias, or matrix, that is added. It and `out` must be contiguous."""
        (rows, inputs), is_bf16 = x.shape, x.dtype == torch.bfloat16
        out = x.new_empty(rows, self._outputs) if out is None else out
        adds_bf16, gives_bf16 = (
            start is not None and start.dtype == torch.bfloat16,
            out.dtype == torch.bfloat16,
        )
        assert inputs == self._inputs and (self._bytes == 2 or not (is_bf16 or adds_bf16 or gives_bf16))
        stride, is_transposed = x.stride(), False
        if stride[1] != 1:
            is_transposed = stride[0] == 1 and x.itemsize == self._bytes and not (adds_bf16 or gives_bf16)
            x = x if is_transposed else x.contiguous()
        start_stride = 0 if start is None or start.dim() == 1 else self._outputs
        splits_rows = rows > self._outputs
        parts = min(torch.get_num_threads(), rows if splits_rows else self._panels)
        fields = x, self._packed, self._scales, self._offsets, start, out, self._bytes
        shape = rows, inputs, self._outputs, x.stride(int(is_transposed)), start_stride
        kinds = is_bf16, adds_bf16, gives_bf16, accumulates, splits_rows, is_transposed
        kernels.run("matmul", parts, rows * inputs * self._outputs // 8, *fields, *shape, *kinds)
        return out
