"""The private operators of torch that models and optimizers use for speed.

A release of torch may drop or change any of them, so each is tried once and has a public fallback.
"""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor


def _works(call: Callable[[], object]) -> bool:
    try:
        with torch.no_grad():
            call()
    except (AttributeError, RuntimeError, TypeError):
        return False
    return True


@cache
def has_onednn() -> bool:
    """Without it, `matmul` chooses another library."""
    ones = torch.ones(2, 2, dtype=torch.float32, device="cpu")
    return _works(lambda: onednn_linear(ones, ones, ones[0]))


def onednn_linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")


@cache
def has_int8_linear() -> bool:
    """It serves int8 where our own kernels do not run."""
    ones, zeros = torch.ones(2, 2, dtype=torch.uint8, device="cpu"), torch.zeros(2, dtype=torch.long)
    return _works(lambda: int8_linear(ones, 1.0, 0, int8_layout(ones.to(torch.int8)), torch.ones(2), zeros))


def int8_layout(weight: Tensor) -> Tensor:
    return torch.ops.onednn.qlinear_prepack(weight, None)


def int8_linear(
    x: Tensor, scale: float, zero_point: int, weight: Tensor, scales: Tensor, zero_points: Tensor
) -> Tensor:
    """A uint8 input with one scale, and an int8 weight with one for each output → float32."""
    return torch.ops.onednn.qlinear_pointwise(
        x, scale, zero_point, weight, scales, zero_points, None, 1.0, 0, torch.float32, "none", [], ""
    )


def for_each(method: str, tensors: list[Tensor], *arguments: object, **options: float) -> None:
    """An in-place method of every tensor, in few kernels. An argument that is a list has a value for each."""
    if fused := getattr(torch, f"_foreach_{method}", None):
        fused(tensors, *arguments, **options)
        return
    for place, tensor in enumerate(tensors):
        getattr(tensor, method)(
            *(own[place] if isinstance(own, list) else own for own in arguments), **options
        )


def run_last(node: object) -> None:
    """Make autograd run this node after all others that are ready."""
    if set_order := getattr(node, "_set_sequence_nr", None):
        set_order(0)


class Spans(NamedTuple):
    """Where packed sequences begin and end."""

    bounds: Tensor  # [B + 1], int32
    longest: int


def has_packed_kernel(device: torch.device, is_half: bool, head_size: int) -> bool:
    """Whether `packed_attention` is FlashAttention here. Where it is not, padding is faster."""
    fits = device.type == "cuda" and is_half and head_size % 8 == 0 and head_size <= 128
    return fits and torch.backends.cuda.flash_sdp_enabled() and _has_flash(device)


@cache
def _has_flash(device: torch.device) -> bool:
    x = torch.ones(2, 1, 8, dtype=torch.float16, device=device)
    spans = Spans(torch.tensor([0, 2], dtype=torch.int32, device=device), 2)
    return (
        torch.backends.cuda.is_flash_attention_available()
        and torch.cuda.get_device_capability(device) >= (8, 0)
        and _works(lambda: packed_attention(x, x, x, spans, spans, 1.0, 0.0, False))
    )


def packed_attention(
    query: Tensor,
    keys: Tensor,
    values: Tensor,
    of_query: Spans,
    of_keys: Spans,
    scale: float,
    dropout: float,
    is_causal: bool,
) -> Tensor:
    """[N, H, d] queries over the [M, H, d] keys of their own sequence → [N, H × d].

    torch's public wrapper of this kernel has no dropout. On a CPU this is the reference for tests: all tokens
    as one sequence, with a mask.
    """
    if query.is_cuda:
        sizes = of_query.bounds, of_keys.bounds, of_query.longest, of_keys.longest
        return torch.ops.aten._flash_attention_forward(
            query, keys, values, *sizes, dropout, is_causal, False, scale=scale
        )[0].flatten(1)
    query_sequence = torch.bucketize(torch.arange(len(query)), of_query.bounds, right=True)
    key_sequence = torch.bucketize(torch.arange(len(keys)), of_keys.bounds, right=True)
    sees = query_sequence[:, None] == key_sequence
    query, keys, values = (x.transpose(0, 1) for x in (query, keys, values))
    context = F.scaled_dot_product_attention(
        query, keys, values, sees.tril() if is_causal else sees, dropout, scale=scale
    )
    return context.transpose(0, 1).flatten(1)
