"""Losses that any objective may add to the generator's. Each is a sum over the batch."""

import torch
import torch.nn.functional as F
from torch import Tensor

from onmtlite.batch import Batch, Layout


def coverage_loss(attention: Tensor, layout: Layout) -> Tensor:
    """Charge each target position for attending where earlier ones already did."""
    weights = layout.pad(attention)  # [N, S] → [B, T, S]
    return torch.minimum(weights, weights.cumsum(dim=1) - weights).sum()  # padded rows are zero


def alignment_loss(attention: Tensor, links: Tensor) -> Tensor:
    """Cross-entropy between attention [N, S] and the links, of which each target token's sum to 1."""
    tokens, positions = links.T
    links_of_token = attention.new_zeros(len(attention)).index_add_(
        0, tokens, attention.new_ones(len(tokens))
    )
    return -((attention[tokens, positions].float() + 1e-20).log() / links_of_token[tokens]).sum()


def ctc_loss(logits: Tensor, layout: Layout, batch: Batch, blank: int) -> Tensor:
    """From the logits [N, V] of each source position. A target too long for its source adds nothing."""
    target = batch.tgt_in.layout
    log_probs = layout.pad(logits.float().log_softmax(dim=1)).transpose(0, 1)
    lengths = layout.host_lengths.tolist(), (target.host_lengths - 1).tolist()
    return F.ctc_loss(log_probs, target.pad(batch.tgt_out), *lengths, blank, "sum", zero_infinity=True)
