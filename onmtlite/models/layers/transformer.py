"""The pre-norm sublayers that the Transformer's encoder and decoder share. Each adds its own residual."""

from dataclasses import dataclass
from typing import Annotated, Literal, Self

import torch.nn.functional as F
from pydantic import Field, model_validator
from torch import Tensor, nn

from onmtlite.models.layers.dropout import Dropout
from onmtlite.models.layers.linear import Linear
from onmtlite.models.layers.multi_head import HeadLayout, attend
from onmtlite.models.layers.packed_attention import Spans, attend_packed
from onmtlite.models.layers.positions import rotate
from onmtlite.models.layers.relative_positions import RelativePositions
from onmtlite.models.shared_options import WIDEST, StackOptions
from onmtlite.options import ADJUSTABLE


@dataclass(frozen=True)
class AttentionShape:
    width: int
    heads: int = 1
    bias: bool = False
    dropout: float = 0.0
    attention_dropout: float = 0.0
    norm: str = "standard"
    reach: int = 0  # of self-attention's relative positions


class TransformerOptions(StackOptions):
    """Transformer."""

    heads: int = Field(8, gt=0, description="Attention heads.")
    transformer_ff: int = Field(2048, gt=0, description="Width inside the feed-forward layers.")
    attention_dropout: Annotated[float, ADJUSTABLE] = Field(
        0.1, ge=0, lt=1, description="Dropout on attention weights."
    )
    add_qkvbias: bool = Field(False, description="Biases in the attention projections.")
    add_ffnbias: bool = Field(False, description="Biases in the feed-forward layers.")
    layer_norm: Literal["standard", "rms"] = Field("standard", description="LayerNorm or RMSNorm.")
    pos_ffn_activation_fn: Literal["relu", "gelu", "silu", "gated-gelu"] = Field(
        "relu", description="In the feed-forward layers; the last two are gated (SwiGLU and GEGLU)."
    )
    max_relative_positions: int = Field(
        0,
        ge=-1,
        le=WIDEST,
        description="Self-attention learns distances up to this far; -1 is rotary positions, and 0 is off.",
    )

    @property
    def is_rotary(self) -> bool:
        return self.max_relative_positions == -1

    @property
    def sees_distances(self) -> bool:
        return self.max_relative_positions != 0

    @property
    def can_pack(self) -> bool:
        """Whether the fused kernel for packed tokens can do its self-attention."""
        return self.max_relative_positions <= 0

    @property
    def attention_shape(self) -> AttentionShape:
        dropouts, reach = (self.dropout, self.attention_dropout), max(self.max_relative_positions, 0)
        return AttentionShape(self.width, self.heads, self.add_qkvbias, *dropouts, self.layer_norm, reach)

    @model_validator(mode="after")
    def _heads_divide_width(self) -> Self:
        if self.width % self.heads:
            raise ValueError(f"-heads is {self.heads}; choose a divisor of -hidden_size ({self.width})")
        if self.is_rotary and self.width // self.heads % 2:
            raise ValueError("Rotary positions turn pairs, so -hidden_size divided by -heads must be even")
        return self


def layer_norm(width: int, kind: str = "standard") -> nn.LayerNorm | nn.RMSNorm:
    return (nn.RMSNorm if kind == "rms" else nn.LayerNorm)(width, eps=1e-6)


class FeedForward(nn.Module):
    compilable = ("forward",)

    def __init__(self, options: TransformerOptions) -> None:
        super().__init__()
        self.activation = options.pos_ffn_activation_fn
        self.is_gated = self.activation in ("silu", "gated-gelu")
        self.norm = layer_norm(options.width, options.layer_norm)
        self.widen = Linear(options.width, options.transformer_ff, options.add_ffnbias, 1 + self.is_gated)
        self.narrow = Linear(options.transformer_ff, options.width, options.add_ffnbias)
        self.dropout = Dropout(options.dropout)

    def forward(self, x: Tensor) -> Tensor:
        return self.dropout.add(x, self.narrow(self._activate(self.widen(self.norm(x)))))

    inline = (
        forward  # for a compiled caller, which would compile again for each layer's own compiled `forward`
    )

    def _activate(self, inner: Tensor) -> Tensor:
        if self.activation == "relu":
            return self.dropout.after_relu(inner)
        if not self.is_gated:
            return self.dropout(F.gelu(inner))
        gate, value = inner.chunk(2, dim=-1)
        return self.dropout((F.silu(gate) if self.activation == "silu" else F.gelu(gate)) * value)


class AttentionBlock(nn.Module):
    """What self-attention and attention to the source have in common."""

    def __init__(self, shape: AttentionShape) -> None:
        super().__init__()
        self.heads = shape.heads
        self.norm = layer_norm(shape.width, shape.norm)
        self.output = Linear(shape.width, shape.width, shape.bias)
        self.attention_dropout = Dropout(shape.attention_dropout)
        self.dropout = Dropout(shape.dropout)

    def add_context(self, x: Tensor, context: Tensor) -> Tensor:
        return self.dropout.add(x, self.output(context))


class SelfAttention(AttentionBlock):
    def __init__(self, shape: AttentionShape) -> None:
        super().__init__(shape)
        self.query_key_value = Linear(shape.width, shape.width, shape.bias, parts=3)
        self.relative = RelativePositions(shape.reach, shape.width // shape.heads) if shape.reach else None

    def project(self, x: Tensor, turns: Tensor | None) -> Tensor:
        projected = self.query_key_value(self.norm(x))
        return projected if turns is None else rotate(projected, turns)

    def forward(self, x: Tensor, layout: HeadLayout, bias: Tensor, turns: Tensor | None = None) -> Tensor:
        query, keys, values = layout.split(self.project(x, turns), parts=3)
        if self.relative:
            context = self.relative(query, keys, values, bias, self.attention_dropout)
        else:
            context, _ = attend(query, keys, values, bias, self.attention_dropout)
        return self.add_context(x, layout.merge(context))

    def packed(self, x: Tensor, spans: Spans, turns: Tensor | None, causal: bool) -> Tensor:
        query, keys, values = self.project(x, turns).unflatten(1, (3, self.heads, -1)).unbind(1)
        rate = self.attention_dropout.active_rate
        return self.add_context(x, attend_packed(query, keys, values, spans, spans, rate, causal))
