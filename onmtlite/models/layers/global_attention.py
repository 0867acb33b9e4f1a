"""Single-head attention: Luong's dot and general, and Bahdanau's mlp."""

from dataclasses import dataclass
from typing import Literal, Self

import torch
from pydantic import Field
from torch import Tensor, nn

from onmtlite.batch import Layout
from onmtlite.models.layers.coverage import Coverage, Covered
from onmtlite.models.layers.linear import Linear
from onmtlite.models.layers.matmul import Matmul
from onmtlite.models.layers.sparsemax import NORMALIZERS
from onmtlite.options import Options

AttentionKind = Literal["dot", "general", "mlp"]


class GlobalAttentionOptions(Options):
    """Attention."""

    global_attention: Literal[AttentionKind, "none"] = Field(
        "general", description="How an RNN decoder scores source positions."
    )
    global_attention_function: Literal["softmax", "sparsemax"] = Field(
        "softmax", description="How those scores become weights; sparsemax gives low ones exactly 0."
    )

    def idle(self) -> set[str]:
        return {"global_attention_function"} if self.global_attention == "none" else set()


@dataclass(frozen=True)
class Attendable:
    """A batch's source, ready to be attended to at every step."""

    keys: Tensor  # [B, S, D]
    values: Tensor  # [B, S, D]
    bias: Tensor  # [B, 1, S]

    def __getitem__(self, sentences: Tensor | slice) -> Self:
        return type(self)(self.keys[sentences], self.values[sentences], self.bias[sentences])


def by_sentence(x: Tensor, layout: Layout | None, sentences: int) -> Tensor:
    """[N, ...] → [B, T, ...]. Without a layout the rows are beams, equally many for each sentence."""
    return layout.pad(x) if layout else x.unflatten(0, (sentences, -1))


def by_row(x: Tensor, layout: Layout | None) -> Tensor:
    """The way back."""
    return layout.pack(x) if layout else x.flatten(0, 1)


class AttentionScores(nn.Module):
    def __init__(self, kind: str, width: int, function: str = "softmax") -> None:
        super().__init__()
        self.normalize = NORMALIZERS[function]
        self.is_mlp = kind == "mlp"
        # General attention's matrix is applied to the keys, once, rather than to each step's query.
        self.key = nn.Identity() if kind == "dot" else Linear(width, width, bias=False)
        if self.is_mlp:
            self.query = Linear(width, width)
            self.score = nn.Linear(width, 1, bias=False)

    def prepare(self, states: Tensor, layout: Layout) -> Attendable:
        return Attendable(layout.pad(self.key(states)), layout.pad(states), layout.bias[:, None])

    def scores(
        self, query: Tensor, source: Attendable, layout: Layout | None, matmul: Matmul | None = None
    ) -> Tensor:
        """[N, D] → [B, T, S]"""
        probe = by_sentence(self.query(query, matmul) if self.is_mlp else query, layout, len(source.keys))
        if self.is_mlp:
            return self.score((probe[:, :, None] + source.keys[:, None]).tanh_()).squeeze(-1) + source.bias
        return probe @ source.keys.mT + source.bias


class GlobalAttention(AttentionScores):
    def __init__(self, kind: str, width: int, coverage: bool, function: str = "softmax") -> None:
        super().__init__(kind, width, function)
        self.coverage = Coverage(width, self.normalize) if coverage else None
        self.output = Linear(2 * width, width, bias=self.is_mlp)

    def forward(
        self,
        query: Tensor,
        source: Attendable,
        covered: Covered,
        layout: Layout | None,
        matmul: Matmul | None = None,
    ) -> tuple[Tensor, Tensor]:
        """[N, D] → the attended output [N, D] and the weights [N, S]. Without a layout, one position."""
        scores = self.scores(query, source, layout, matmul)
        if self.coverage:
            weights = self.coverage(
                scores, by_sentence(query, layout, len(scores)), None if layout else covered
            )
        else:
            weights = self.normalize(scores)
        output = self.output(torch.cat([by_row(weights @ source.values, layout), query], dim=1), matmul)
        return output if self.is_mlp else output.tanh(), by_row(weights, layout)
