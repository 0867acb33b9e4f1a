"""Average attention (Zhang et al. 2018): a decoder's self-attention as a gated mean of its inputs so far."""

import torch
from torch import Tensor, nn

from onmtlite.batch import Layout
from onmtlite.models.layers.dropout import Dropout
from onmtlite.models.layers.linear import Linear
from onmtlite.models.layers.transformer import FeedForward, TransformerOptions, layer_norm


class RunningSum:
    """Each row's inputs so far. It is part of a decoder's state."""

    def __init__(self) -> None:
        self.total: Tensor | float = 0.0  # [R, D]
        self.count = 0

    def select(self, rows: Tensor) -> None:
        if isinstance(self.total, Tensor):
            self.total = self.total[rows]


class AverageAttention(nn.Module):
    def __init__(self, options: TransformerOptions, has_feed_forward: bool) -> None:
        super().__init__()
        self.norm = layer_norm(options.width, options.layer_norm)
        plain = {  # as in OpenNMT-py, whatever the other feed-forward layers are
            "transformer_ff": options.width,
            "pos_ffn_activation_fn": "relu",
            "add_ffnbias": True,
            "layer_norm": "standard",
            "dropout": options.attention_dropout,
        }
        self.feed_forward = (
            FeedForward(options.model_copy(update=plain)) if has_feed_forward else nn.Identity()
        )
        self.gates = Linear(2 * options.width, options.width, parts=2)
        self.dropout = Dropout(options.dropout)

    def forward(self, x: Tensor, layout: Layout) -> Tensor:
        normed = self.norm(x)
        sums = layout.pack(layout.pad(normed).cumsum(dim=1))
        return self._add(x, normed, sums / (layout.positions[:, None] + 1))

    def step(self, x: Tensor, past: RunningSum) -> Tensor:
        normed = self.norm(x)
        past.total, past.count = normed + past.total, past.count + 1
        return self._add(x, normed, past.total / past.count)

    def _add(self, x: Tensor, normed: Tensor, mean: Tensor) -> Tensor:
        mean = self.feed_forward(mean)
        of_input, of_mean = self.gates(torch.cat([normed, mean], dim=1)).sigmoid().chunk(2, dim=1)
        return self.dropout.add(x, of_input * normed + of_mean * mean)
