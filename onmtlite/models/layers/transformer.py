"""The pre-norm sublayers that the Transformer's encoder and decoder share. Each adds its own residual."""

from dataclasses import dataclass
from typing import Annotated, Self

from pydantic import Field, model_validator
from torch import Tensor, nn

from onmtlite.models.layers.dropout import Dropout
from onmtlite.models.layers.linear import Linear
from onmtlite.models.layers.multi_head import HeadLayout, attend
from onmtlite.models.shared_options import StackOptions
from onmtlite.options import ADJUSTABLE


@dataclass(frozen=True)
class AttentionShape:
    width: int
    heads: int = 1
    bias: bool = False
    dropout: float = 0.0
    attention_dropout: float = 0.0


class TransformerOptions(StackOptions):
    """Transformer."""

    heads: int = Field(8, gt=0, description="Attention heads.")
    transformer_ff: int = Field(2048, gt=0, description="Width inside the feed-forward layers.")
    attention_dropout: Annotated[float, ADJUSTABLE] = Field(
        0.1, ge=0, lt=1, description="Dropout on attention weights."
    )
    add_qkvbias: bool = Field(False, description="Biases in the attention projections.")
    add_ffnbias: bool = Field(False, description="Biases in the feed-forward layers.")

    @property
    def attention_shape(self) -> AttentionShape:
        return AttentionShape(self.width, self.heads, self.add_qkvbias, self.dropout, self.attention_dropout)

    @model_validator(mode="after")
    def _heads_divide_width(self) -> Self:
        if self.width % self.heads:
            raise ValueError(f"-heads is {self.heads}; choose a divisor of -hidden_size ({self.width})")
        return self


def layer_norm(width: int) -> nn.LayerNorm:
    return nn.LayerNorm(width, eps=1e-6)


class FeedForward(nn.Module):
    def __init__(self, options: TransformerOptions) -> None:
        super().__init__()
        self.norm = layer_norm(options.width)
        self.widen = Linear(options.width, options.transformer_ff, options.add_ffnbias)
        self.narrow = Linear(options.transformer_ff, options.width, options.add_ffnbias)
        self.dropout = Dropout(options.dropout)

    def forward(self, x: Tensor) -> Tensor:
        inner = self.dropout.after_relu(self.widen(self.norm(x)))
        return x + self.dropout(self.narrow(inner))


class AttentionBlock(nn.Module):
    """What self-attention and attention to the source have in common."""

    def __init__(self, shape: AttentionShape) -> None:
        super().__init__()
        self.heads = shape.heads
        self.norm = layer_norm(shape.width)
        self.output = Linear(shape.width, shape.width, shape.bias)
        self.attention_dropout = Dropout(shape.attention_dropout)
        self.dropout = Dropout(shape.dropout)

    def add_context(self, x: Tensor, context: Tensor) -> Tensor:
        return x + self.dropout(self.output(context))


class SelfAttention(AttentionBlock):
    def __init__(self, shape: AttentionShape) -> None:
        super().__init__(shape)
        self.query_key_value = Linear(shape.width, shape.width, shape.bias, parts=3)

    def forward(self, x: Tensor, layout: HeadLayout, bias: Tensor) -> Tensor:
        query, keys, values = layout.split(self.query_key_value(self.norm(x)), parts=3)
        context, _ = attend(query, keys, values, bias, self.attention_dropout)
        return self.add_context(x, layout.merge(context))
