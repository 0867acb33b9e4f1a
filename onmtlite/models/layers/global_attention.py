"""The single-head attention of RNN decoders: Luong's dot and general, and Bahdanau's mlp."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor, nn

from onmtlite.batch import Layout
from onmtlite.models.layers.linear import Linear
from onmtlite.models.layers.products import Product, linear


@dataclass(frozen=True)
class Attendable:
    """A batch's source, ready to be attended to at every step."""

    keys: Tensor  # [B, S, D]
    values: Tensor  # [B, S, D]
    bias: Tensor  # [B, 1, S]

    def __getitem__(self, sentences: Tensor | slice) -> Self:
        return type(self)(self.keys[sentences], self.values[sentences], self.bias[sentences])


class GlobalAttention(nn.Module):
    def __init__(self, kind: str, width: int) -> None:
        super().__init__()
        self.is_mlp = kind == "mlp"
        # General attention's matrix is applied to the keys, once, rather than to each step's query.
        self.key = nn.Identity() if kind == "dot" else Linear(width, width, bias=False)
        if self.is_mlp:
            self.query = Linear(width, width)
            self.score = nn.Linear(width, 1, bias=False)
        self.output = Linear(2 * width, width, bias=self.is_mlp)

    def prepare(self, states: Tensor, layout: Layout) -> Attendable:
        return Attendable(layout.pad(self.key(states)), layout.pad(states), layout.bias[:, None])

    def forward(
        self, query: Tensor, source: Attendable, layout: Layout | None = None, product: Product = linear
    ) -> tuple[Tensor, Tensor]:
        """[N, D] → the attended output [N, D] and the weights [N, S].

        Without a layout, each sentence has equally many queries.
        """
        probe = self.query(query, product) if self.is_mlp else query
        probe = layout.pad(probe) if layout else probe.unflatten(0, (len(source.keys), -1))  # [B, T, D]
        if self.is_mlp:
            scores = self.score((probe[:, :, None] + source.keys[:, None]).tanh_()).squeeze(-1)
        else:
            scores = probe @ source.keys.mT
        weights = (scores + source.bias).softmax(dim=-1)  # [B, T, S]
        context, weights = (
            layout.pack(x) if layout else x.flatten(0, 1) for x in (weights @ source.values, weights)
        )
        output = self.output(torch.cat([context, query], dim=1), product)
        return output if self.is_mlp else output.tanh(), weights
