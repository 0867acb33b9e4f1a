"""Matmuls with a weight, where nearly all of a model's time goes.

torch sends float32 matmuls to MKL, which is fast only on Intel's processors and rearranges the weight at
every call. On x86 there are two more libraries at hand: oneDNN, through the operators that torch's own
compiler uses, and NumPy's OpenBLAS. Our own kernel comes first where it runs: unlike oneDNN, it generates no
code for each new number of rows, and it can keep a weight rearranged. The processor decides, and not a
timing, so that runs repeat exactly.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cached_property
from math import inf
from threading import Lock
from typing import Any, Literal

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from onmtlite.models.layers.packed_matmul import PackedMatmul
from onmtlite.models.layers.private_ops import has_onednn, onednn_linear, run_last
from onmtlite.runtime import kernels
from onmtlite.runtime.devices import numpy_has_one_thread, on_huge_pages

Matmul = Callable[[Tensor, Tensor, Tensor | None], Tensor]  # (x, weight, bias), as F.linear
Library = Literal["torch", "kernel", "onednn", "numpy"]

_HAS_MKL = torch.backends.mkldnn.is_available() and torch.backends.mkl.is_available()
_HAS_AVX512 = torch.backends.cpu.get_cpu_capability() == "AVX512"
_ABILITIES = torch.cpu.get_capabilities()
_IS_INTEL = "Intel" in _ABILITIES.get("cpu_name", "")
# Where there is AMX, torch uses it, and our kernel does not.
_HAS_ONLY_VECTOR_BF16 = _HAS_AVX512 and _ABILITIES.get("avx512_bf16") and not _ABILITIES.get("amx_bf16")
_PACKED_TYPES = kernels.FLOATS if _HAS_ONLY_VECTOR_BF16 else (torch.float32,)
_FEWEST_MULTIPLICATIONS = 1 << 22  # in a smaller matmul, the set-up costs more than it saves
_FEWEST_ROWS_CHARGED = 16  # fewer rows take about as long, as reading the weight dominates
_FEWEST_REPEATS = 8  # with fewer, rearranging the weight costs more than it saves
_MOST_FOR_ONE_USE = 1 << 22  # weights; our kernel copies them whole, where the libraries copy piece by piece
_MOST_BF16_INPUTS = 1 << 13  # our kernel holds whole rows of bf16 in the cache
_TENSOR_CORE_ROWS = 64
_PADDING_LOGIT = -1e4  # its probability is zero, and yet fp16 holds it


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`F.linear`."""
    if torch.compiler.is_compiling() or not (weight.is_cpu or _converted.get()):
        return F.linear(x, weight, bias)
    dtype = matmul_dtype(weight)
    if _library(x, weight, dtype) != "torch":
        return _Linear.apply(x.to(dtype), weight, bias)
    if _converted.get() and dtype != weight.dtype:
        weight = _StandIn.apply(weight, converted(weight))
    return F.linear(x, weight, bias)


def matmul_dtype(x: Tensor) -> torch.dtype:
    """The type in which matmuls with `x` run."""
    device = x.device.type
    return torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else x.dtype


class ConvertedWeights:
    """The weights in autocast's type, converted once for all the batches and streams of an update."""

    def __init__(self) -> None:
        self._copies: dict[Tensor, Tensor] = {}
        self._lock = Lock()

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """By this thread."""
        token = _converted.set(self)
        try:
            yield
        finally:
            _converted.reset(token)

    def forget(self) -> None:
        """Before the weights change."""
        self._copies.clear()

    def of(self, weight: Tensor) -> Tensor:
        with self._lock:
            if weight not in self._copies:
                self._copies[weight] = weight.detach().to(matmul_dtype(weight))
            return self._copies[weight]


_converted: ContextVar[ConvertedWeights | None] = ContextVar("converted", default=None)


def converted(weight: Tensor) -> Tensor:
    """In the type of matmuls, outside autograd."""
    known = _converted.get()
    if known and isinstance(weight, nn.Parameter) and matmul_dtype(weight) != weight.dtype:
        return known.of(weight)
    return weight.detach().to(matmul_dtype(weight))


def with_last_gradient(weight: Tensor) -> Tensor:
    """The weight, for a use whose gradient is to reach it after all others.

    Autograd adds sparse gradients to a later dense one in place, but copies an earlier one for each of them.
    """
    same = _StandIn.apply(weight, weight.detach())
    run_last(same.grad_fn)
    return same


class _StandIn(torch.autograd.Function):
    """The values, whose gradient goes to the weight."""

    @staticmethod
    def forward(ctx: Any, weight: Tensor, values: Tensor) -> Tensor:
        return values.detach()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        return grad, None  # autograd gives it the weight's type


def padded_vocabulary(weight: Tensor, bias: Tensor | None) -> tuple[Tensor, Tensor | None]:
    """An output layer with more words, all impossible. A GPU's fast 16-bit kernels need aligned rows."""
    extra = -len(weight) % _TENSOR_CORE_ROWS
    if weight.is_cpu or matmul_dtype(weight).itemsize != 2 or not extra:
        return weight, bias
    bias = weight.new_zeros(len(weight)) if bias is None else bias
    return F.pad(weight, (0, 0, 0, extra)), F.pad(bias, (0, extra), value=_PADDING_LOGIT)


def weight_gradient(grad: Tensor, x: Tensor, total: Tensor | None = None) -> Tensor:
    """`grad.T @ x` outside autograd, added in place to any `total`. oneDNN would first copy the transpose."""
    avoids_torch = grad.dtype == x.dtype and _avoids_torch(grad.T, x, x.dtype)
    if avoids_torch and kernels.library():
        out = _result(grad.T, x, torch.float32) if total is None else total
        return PackedMatmul(x.T)(grad.T, out=out, accumulates=total is not None)
    if avoids_torch and x.dtype == torch.float32 and _numpy_suits():
        own = _numpy(grad.T, x)
    elif total is not None and total.dtype == grad.dtype:
        return total.addmm_(grad.T, x)
    elif grad.is_cpu and grad.dtype == x.dtype:
        own = torch.mm(grad.T, x, out=_result(grad.T, x))
    else:
        own = grad.T @ x
    return own.float() if total is None else total.add_(own)


class MatmulModule(nn.Module):
    """A layer that multiplies by its weights with `self.matmul`."""

    matmul: Matmul = staticmethod(linear)

    def freeze(self) -> None:
        self.matmul = _FrozenMatmul()


def freeze(model: nn.Module) -> None:
    """For inference: promise that the weights will not change, so that layers may keep them rearranged."""
    for module in list(model.requires_grad_(False).modules()):
        if isinstance(module, MatmulModule):
            module.freeze()


class _FrozenMatmul:
    def __init__(self) -> None:
        self._by_weight: dict[int, tuple[Tensor, RepeatedMatmul]] = {}  # a held weight's id is not reused

    def __call__(self, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        if torch.is_grad_enabled():
            return linear(x, weight, bias)
        return self._of(weight)(x, bias)

    def packed(self, weight: Tensor) -> PackedMatmul | None:
        return self._of(weight).packed

    def _of(self, weight: Tensor) -> "RepeatedMatmul":
        if (known := self._by_weight.get(id(weight))) is None:
            known = self._by_weight[id(weight)] = weight, RepeatedMatmul(weight.detach())
        return known[1]


class RepeatedMatmul:
    """Many matmuls with one unchanging weight, outside autograd. The weight is rearranged only once."""

    def __init__(self, weight: Tensor, times: float = inf) -> None:
        self._weight = weight
        self._packs = times >= _FEWEST_REPEATS and _suits_kernel(weight, weight.dtype)

    @cached_property
    def packed(self) -> PackedMatmul | None:
        return PackedMatmul(self._weight) if self._packs else None

    def __call__(self, x: Tensor, bias: Tensor | None = None) -> Tensor:
        if not (x.is_cpu and x.dim() == 2 and x.dtype == matmul_dtype(x) == self._weight.dtype):
            return F.linear(x, self._weight, bias)
        return self.packed(x, bias) if self.packed else _matmul(x, self._weight, bias)


def _is_large(x: Tensor, weight: Tensor) -> bool:
    return max(x.shape[0], _FEWEST_ROWS_CHARGED) * weight.numel() >= _FEWEST_MULTIPLICATIONS


def _numpy_suits() -> bool:
    return torch.get_num_threads() == 1 and numpy_has_one_thread()  # its own threads would fight with torch's


def _suits_kernel(weight: Tensor, dtype: torch.dtype) -> bool:
    fits = dtype in _PACKED_TYPES and (dtype == torch.float32 or weight.shape[1] <= _MOST_BF16_INPUTS)
    return fits and kernels.suit(weight, dtypes=kernels.FLOATS)


def _avoids_torch(x: Tensor, weight: Tensor, dtype: torch.dtype) -> bool:
    has_other = _HAS_MKL and dtype in _PACKED_TYPES and not (_IS_INTEL and dtype == torch.float32)
    return has_other and x.is_cpu and x.dim() == 2 and _is_large(x, weight)


def _library(x: Tensor, weight: Tensor, dtype: torch.dtype) -> Library:
    if not _avoids_torch(x, weight, dtype):
        return "torch"
    if weight.numel() <= _MOST_FOR_ONE_USE and _suits_kernel(weight, dtype):
        return "kernel"
    if dtype != torch.float32:
        return "torch"
    if _HAS_AVX512 and has_onednn():
        return "onednn"
    return "numpy" if _numpy_suits() else "torch"


def _matmul(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """On the CPU, outside autograd, with `x` and the weight of one type."""
    library = _library(x, weight, x.dtype)
    if library == "kernel":
        return PackedMatmul(weight)(x, bias, _result(x, weight.T))
    if library == "numpy":
        y = _numpy(x, weight.T)
        return y if bias is None else y.add_(bias)
    if library == "onednn":
        return onednn_linear(x, weight, bias)
    if not _is_large(x, weight):
        return F.linear(x, weight, bias)
    y = _result(x, weight.T)
    return torch.mm(x, weight.T, out=y) if bias is None else torch.addmm(bias, x, weight.T, out=y)


def _result(left: Tensor, right: Tensor, dtype: torch.dtype | None = None) -> Tensor:
    return on_huge_pages(left.new_empty((left.shape[0], right.shape[1]), dtype=dtype))


def _numpy(left: Tensor, right: Tensor) -> Tensor:
    result = _result(left, right)
    with np.errstate(all="ignore"):  # the trainer deals with what is not finite
        np.matmul(_array(left), _array(right), out=result.numpy())
    return result


def _array(x: Tensor) -> np.ndarray:
    array = x.numpy(force=True)
    return array if array.flags.forc else np.ascontiguousarray(array)  # or NumPy would not call OpenBLAS


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        values = converted(weight)
        ctx.save_for_backward(x if weight.requires_grad else None, values)
        return _matmul(x, values, bias)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = ctx.saved_tensors
        for_x, for_weight, for_bias = ctx.needs_input_grad
        return (
            _matmul(grad, weight.T) if for_x else None,
            weight_gradient(grad, x) if for_weight else None,
            grad.sum(dim=0) if for_bias else None,
        )
