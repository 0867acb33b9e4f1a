"""Fused attention straight over packed tokens, for mixed-precision training on a GPU."""

from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from onmtlite.batch import Layout


class Spans(NamedTuple):
    """A layout as the kernel takes it."""

    bounds: Tensor  # [B + 1]
    longest: int

    @classmethod
    def of(cls, layout: Layout) -> Self:
        return cls(layout.tensor(np.append(0, layout.host_lengths.cumsum()).astype(np.int32)), layout.longest)


def can_attend_packed(x: Tensor, head_size: int) -> bool:
    return (
        x.is_cuda
        and torch.is_autocast_enabled("cuda")
        and head_size % 8 == 0
        and head_size <= 128
        and torch.backends.cuda.flash_sdp_enabled()
        and torch.backends.cuda.is_flash_attention_available()
        and torch.cuda.get_device_capability(x.device) >= (8, 0)
    )


def attend_packed(
    query: Tensor, keys: Tensor, values: Tensor, of_query: Spans, of_keys: Spans, rate: float, causal: bool
) -> Tensor:
    """[N, H, d] queries over [M, H, d] keys → [N, H × d]. torch's public wrapper has no dropout."""
    bounds, longest = (of_query.bounds, of_keys.bounds), (of_query.longest, of_keys.longest)
    found = torch.ops.aten._flash_attention_forward(
        query, keys, values, *bounds, *longest, rate, causal, False
    )
    return found[0].flatten(1)
