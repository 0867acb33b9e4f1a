"""The largest entries of very long rows."""

import torch
import torch.nn.functional as F
from torch import Tensor

_BLOCK = 64


def top_k(scores: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """As `scores.topk(k)` on [R, V], which a CPU does an element at a time.

    The k largest entries lie in the k blocks with the largest maxima, and maxima are vectorised.
    """
    rows, size = scores.shape
    if not scores.is_cpu or size < 4 * k * _BLOCK:
        return scores.topk(k)
    if size % _BLOCK:
        scores = F.pad(scores, (0, -size % _BLOCK), value=-torch.inf)
    blocks = scores.view(rows, -1, _BLOCK)
    chosen = blocks.amax(dim=2).topk(k).indices  # [R, k]
    best, places = blocks[torch.arange(rows)[:, None], chosen].flatten(1).topk(k)
    indices = chosen.gather(1, places // _BLOCK) * _BLOCK + places % _BLOCK
    return best, indices.clamp_(max=size - 1)  # the filler can tie only with banned entries
