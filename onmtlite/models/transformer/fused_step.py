"""One decoding step through a frozen decoder's blocks, as a single call of the CPU's kernels.

`Block.forward` is the same arithmetic. Here Python's lock is free for the whole step, so streams scale.
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

import torch
from torch import Tensor

from onmtlite.models.layers.linear import Linear
from onmtlite.models.layers.norm import by_kernel
from onmtlite.models.layers.packed_matmul import PackedMatmul
from onmtlite.models.transformer.block import Block, FeedForward, SelfAttention, SourceAttention
from onmtlite.models.transformer.positions import rotate
from onmtlite.models.transformer.short import SlotCache
from onmtlite.runtime import kernels

_ACTIVATIONS = ("relu", "gelu", "gelu-tanh", "swish")  # in the kernel's order


class _Sublayer(NamedTuple):
    module: SelfAttention | SourceAttention | FeedForward
    norm: tuple[Tensor, Tensor | None, bool, float]
    first: PackedMatmul
    first_bias: Tensor | None
    second: PackedMatmul
    second_bias: Tensor | None


class FusedStep:
    def __init__(self, sublayers: list[_Sublayer]) -> None:
        self._sublayers = sublayers

    @classmethod
    def of(cls, blocks: Sequence[Block]) -> Self | None:
        """None unless all weights are frozen and packed."""
        sublayers = []
        for module in (own for block in blocks for own in block.children()):
            if not isinstance(module, SelfAttention | SourceAttention | FeedForward):
                return None
            first, second = _linear_layers(module)
            if not ((first_packed := first.packed()) and (second_packed := second.packed())):
                return None
            norm = module.norm.for_kernel
            sublayers.append(_Sublayer(module, norm, first_packed, first.bias, second_packed, second.bias))
        return cls(sublayers)

    def __call__(self, x: Tensor, cache: SlotCache) -> Tensor:
        x = x.clone(memory_format=torch.contiguous_format)
        with kernels.deferred():
            for module, norm, first, first_bias, second, second_bias in self._sublayers:
                inner = first(by_kernel(x, *norm) if module.is_pre_norm else x, first_bias)
                if isinstance(module, FeedForward):
                    inner = _activate(inner, module)
                elif isinstance(module, SourceAttention):
                    inner, _ = cache.to_source(module, inner, False)
                else:
                    inner = cache.to_self(module, inner if cache.rope is None else rotate(inner, cache.rope))
                second(inner, second_bias, out=x, accumulates=True)
                x = x if module.is_pre_norm else by_kernel(x, *norm)
        return x


def _linear_layers(module: SelfAttention | SourceAttention | FeedForward) -> tuple[Linear, Linear]:
    if isinstance(module, FeedForward):
        return module.widen, module.narrow
    return module.query_key_value if isinstance(module, SelfAttention) else module.query, module.output


def _activate(inner: Tensor, module: FeedForward) -> Tensor:
    rows, width = inner.shape[0], inner.shape[1] // (2 if module.is_gated else 1)
    y = inner.new_empty(rows, width) if module.is_gated else inner
    settings = _ACTIVATIONS.index(module.activation), module.is_gated, inner.dtype == torch.bfloat16
    kernels.run("activate", rows, rows * width, inner, y, width, *settings)
    return y
