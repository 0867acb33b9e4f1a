"""The largest entries of very long rows."""

import torch
from torch import Tensor

_BLOCK = 64


def top_k(scores: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """As `scores.topk(k)` on [R, V], which a CPU does an element at a time.

    The k largest entries lie in the k blocks with the largest maxima, and maxima are vectorised.
    """
    rows, size = scores.shape
    if k == 1 and scores.is_cpu and scores.dtype == torch.float32:  # NumPy's is vectorised
        columns = torch.from_numpy(scores.numpy(force=True).argmax(axis=1, keepdims=True))
        return scores.gather(1, columns), columns
    if not scores.is_cpu or size < 4 * k * _BLOCK:
        return scores.topk(k)
    chosen = scores.unfold(1, _BLOCK, _BLOCK).amax(dim=2).topk(k).indices  # [R, k]
    leftover = torch.arange(size - size % _BLOCK, size).expand(rows, -1)
    columns = torch.cat([(chosen[..., None] * _BLOCK + torch.arange(_BLOCK)).flatten(1), leftover], dim=1)
    best, places = scores.gather(1, columns).topk(k)
    return best, columns.gather(1, places)
