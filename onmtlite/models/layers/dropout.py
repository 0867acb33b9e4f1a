"""Dropout at the price of one multiplication.

On a CPU, drawing a random number for each element takes a fifth of a training step. So the masks are
cut, at a random offset, from one long draw that is made once. The offset comes from torch's generator,
so seeds and resumed runs work as usual.
"""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from copy import copy
from functools import lru_cache
from math import prod
from random import Random
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from onmtlite.runtime import kernels

_OFFSETS = 1 << 20

_own_offsets: ContextVar[Random | None] = ContextVar("own_offsets", default=None)


def seeded_masks(seed: int) -> AbstractContextManager[None]:
    """For threads that work side by side, which would draw from torch's generator in no fixed order."""
    return _offsets_from(Random(seed))


def uniform_draws(shape: tuple[int, ...], device: torch.device) -> Tensor:
    """`torch.rand`, for masks of other kinds, which follows `seeded_masks`."""
    offsets = _own_offsets.get()
    generator = torch.Generator(device).manual_seed(offsets.getrandbits(62)) if offsets else None
    return torch.rand(shape, generator=generator, device=device)


@contextmanager
def _offsets_from(offsets: Random | None) -> Iterator[None]:
    token = _own_offsets.set(offsets)
    try:
        yield
    finally:
        _own_offsets.reset(token)


def checkpointed(function: Callable[..., Any], *arguments: Any) -> Any:
    """Activation checkpointing: the backward pass calls `function` again, with the same dropout masks."""
    if torch.compiler.is_compiling():
        return checkpoint(function, *arguments, use_reentrant=False)
    live = [_own_offsets.get()]  # torch restores its own generator, but does not know this one
    start = copy(live[0])

    def replayable(*arguments: Any) -> Any:
        with _offsets_from(live.pop() if live else copy(start)):
            return function(*arguments)

    return checkpoint(replayable, *arguments, use_reentrant=False)


@lru_cache(maxsize=16)
def _draw(rate: float, size: int, dtype: torch.dtype) -> Tensor:
    kept = np.random.default_rng(0).random(size, dtype=np.float32) >= rate
    with torch.inference_mode(False):
        return torch.from_numpy(kept * np.float32(1 / (1 - rate))).to(dtype)


def cut_mask(shape: tuple[int, ...], dtype: torch.dtype, rate: float) -> Tensor:
    """On the CPU. It is shared, and so must not be changed."""
    offsets, count = _own_offsets.get(), prod(shape)
    offset = offsets.randrange(_OFFSETS) if offsets else int(torch.randint(_OFFSETS, ()))
    size = _OFFSETS + max(_OFFSETS, 1 << (count - 1).bit_length())  # few sizes, so few draws
    return _draw(rate, size, dtype)[offset : offset + count].view(shape)


def _mask(x: Tensor, rate: float) -> Tensor:
    return cut_mask(x.shape, x.dtype, rate)


def _cuts_masks(x: Tensor) -> bool:
    return x.is_cpu and not torch.compiler.is_compiling()


def dropout(x: Tensor, rate: float) -> Tensor:
    if not rate:
        return x
    return x * _mask(x, rate) if _cuts_masks(x) else F.dropout(x, rate)


class Dropout(nn.Module):
    def __init__(self, rate: float) -> None:
        super().__init__()
        self.rate = rate
        self.is_paused = False

    @property
    def active_rate(self) -> float:
        return self.rate if self.training and not self.is_paused else 0.0

    def forward(self, x: Tensor) -> Tensor:
        return dropout(x, self.active_rate)

    def add(self, residual: Tensor, x: Tensor) -> Tensor:
        """residual + dropout(x)"""
        if self.active_rate and _cuts_masks(x):
            return torch.addcmul(residual, x, _mask(x, self.rate))
        return residual + dropout(x, self.active_rate)

    def after_relu(self, x: Tensor) -> Tensor:
        """dropout(relu(x)), overwriting x."""
        if self.active_rate and x.is_contiguous() and kernels.suit(x, dtypes=kernels.FLOATS):
            return _ReluDropout.apply(x, self.rate)
        return dropout(x.relu_(), self.active_rate)


class _ReluDropout(torch.autograd.Function):
    """The result is positive exactly where the gradient passes, so nothing else needs to be kept."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, rate: float) -> Tensor:
        ctx.mark_dirty(x)
        ctx.save_for_backward(_where_positive(x, x, _mask(x, rate), 1.0, out=x))
        ctx.scale = 1 / (1 - rate)
        return x

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        (output,) = ctx.saved_tensors
        return _where_positive(output, grad.contiguous(), None, ctx.scale, torch.empty_like(output)), None


def _where_positive(gate: Tensor, x: Tensor, factors: Tensor | None, scale: float, out: Tensor) -> Tensor:
    rows = x.numel() // x.shape[-1]
    shape = rows, x.shape[-1], x.dtype == torch.bfloat16
    kernels.run("rectify", kernels.blocks(rows), x.numel(), x, factors, gate, out, *shape, scale)
    return out
