"""A Transformer block and its sublayers. Each sublayer has its own norm and adds its own residual."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from onmtlite.models.layers.coverage import Coverage, Covered
from onmtlite.models.layers.dropout import Dropout, checkpointed, dropout
from onmtlite.models.layers.linear import Linear
from onmtlite.models.layers.norm import layer_norm
from onmtlite.models.transformer.attention import Attention
from onmtlite.models.transformer.config import TransformerDecoderOptions, TransformerOptions
from onmtlite.models.transformer.positions import RelativePositions, apply_rope

_FEW_KEYS = 128  # on a CPU, plain matmuls beat the fused kernel up to here

_ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "relu": F.relu,
    "gelu": F.gelu,
    "gelu-tanh": partial(F.gelu, approximate="tanh"),
    "swish": F.silu,
}


class Block(nn.Module):
    """One layer of the encoder or, with attention to the source, of the decoder."""

    compilable = ("forward",)

    def __init__(
        self,
        options: TransformerOptions,
        self_attention: "SelfAttention | AverageAttention",
        source_attention: "SourceAttention | None" = None,
    ) -> None:
        super().__init__()
        self.self_attention = self_attention
        self.source_attention = source_attention
        self.feed_forward = FeedForward(options)
        self.recomputed = tuple(options.use_ckpting)

    def forward(
        self, x: Tensor, attention: Attention, wants_weights: bool = False
    ) -> tuple[Tensor, Tensor | None]:
        """[N, D] → the same, and if wanted the weights on the source [N, H, S]."""
        x, weights = self._run("mha", self.self_attention, x, attention), None
        if self.source_attention is not None:
            x, weights = self._run("mha", self.source_attention, x, attention, wants_weights)
        return self._run("ffn", self.feed_forward, x), weights

    def _run(self, kind: str, sublayer: nn.Module, *arguments: Any) -> Any:
        if kind in self.recomputed and torch.is_grad_enabled():
            return checkpointed(sublayer, *arguments)
        return sublayer(*arguments)


class Sublayer(nn.Module):
    def __init__(self, options: TransformerOptions) -> None:
        super().__init__()
        self.norm = layer_norm(options.width, options)
        self.is_pre_norm = options.norm_placement == "pre"
        self.dropout = Dropout(options.dropout)

    def input_of(self, x: Tensor) -> Tensor:
        return self.norm(x) if self.is_pre_norm else x

    def add_residual(self, x: Tensor, output: Tensor) -> Tensor:
        x = self.dropout.add(x, output)
        return x if self.is_pre_norm else self.norm(x)


class FeedForward(Sublayer):
    compilable = ("forward",)

    def __init__(self, options: TransformerOptions) -> None:
        super().__init__(options)
        self.activation, self.is_gated = options.activation, options.is_gated
        width, inner, bias = options.width, options.transformer_ff, options.add_ffnbias
        self.widen = Linear.named(("gate", "widen") if self.is_gated else ("widen",), width, inner, bias)
        self.narrow = Linear.named(("narrow",), inner, width, bias)
        rate = options.activation_dropout
        self.activation_dropout = Dropout(options.dropout if rate is None else rate)

    def forward(self, x: Tensor) -> Tensor:
        return self.add_residual(x, self.narrow(self._activate(self.widen(self.input_of(x)))))

    def _activate(self, inner: Tensor) -> Tensor:
        if self.is_gated:
            gate, value = inner.chunk(2, dim=-1)
            return self.activation_dropout(_ACTIVATIONS[self.activation](gate) * value)
        if self.activation == "relu":
            return self.activation_dropout.after_relu(inner)
        return self.activation_dropout(_ACTIVATIONS[self.activation](inner))


class MultiHeadAttention(Sublayer):
    """What self-attention and attention to the source have in common."""

    def __init__(self, options: TransformerOptions) -> None:
        super().__init__(options)
        self.heads, self.scale = options.heads, options.attn_scaling or options.head_size**-0.5
        self.output = Linear.named(
            ("output",), options.heads * options.head_size, options.width, options.add_qkvbias
        )
        self.attention_dropout = Dropout(options.attention_dropout)

    def scores(self, query: Tensor, keys: Tensor, bias: Tensor) -> Tensor:
        scores = query @ keys.mT
        return (scores if self.scale == 1 else scores.mul_(self.scale)).add_(bias)

    def dot_product(
        self, query: Tensor, keys: Tensor, values: Tensor, bias: Tensor, wants_weights: bool = False
    ) -> tuple[Tensor, Tensor | None]:
        """[B, H, T, d] queries over [B, H, S, d] keys → the context, and if wanted weights [B, H, T, S]."""
        rate = self.attention_dropout.active_rate
        if wants_weights or (
            query.is_cpu and (rate > 0 or keys.shape[2] <= _FEW_KEYS or keys.stride(3) != 1)
        ):
            weights = self.scores(query, keys, bias).softmax(dim=-1)
            return dropout(weights, rate) @ values, weights if wants_weights else None
        bias = bias.to(query.dtype)
        return F.scaled_dot_product_attention(query, keys, values, bias, rate, scale=self.scale), None


def _to_heads(names: tuple[str, ...], input_size: int, options: TransformerOptions) -> Linear:
    unbiased = None if options.add_key_bias else "key"
    return Linear.named(names, input_size, options.heads * options.head_size, options.add_qkvbias, unbiased)


class SelfAttention(MultiHeadAttention):
    def __init__(self, options: TransformerOptions) -> None:
        super().__init__(options)
        self.query_key_value = _to_heads(("query", "key", "value"), options.width, options)
        reach = options.max_relative_positions
        self.relative = RelativePositions(reach, options.head_size, self.scale) if reach > 0 else None

    def forward(self, x: Tensor, attention: Attention) -> Tensor:
        projected = self.query_key_value(self.input_of(x))
        if attention.rope is not None:
            projected = apply_rope(projected, attention.rope)
        return self.add_residual(x, self.output(attention.to_self(self, projected)))

    def attend(self, query: Tensor, keys: Tensor, values: Tensor, attention: Attention) -> Tensor:
        if self.relative:
            return self.relative(
                query, keys, values, attention.bias, attention.distances, self.attention_dropout
            )
        return self.dot_product(query, keys, values, attention.bias)[0]


class SourceAttention(MultiHeadAttention):
    """With `has_coverage`, its first head has coverage."""

    def __init__(self, options: TransformerOptions, memory_size: int, has_coverage: bool) -> None:
        super().__init__(options)
        self.query = _to_heads(("query",), options.width, options)
        self.key_value = _to_heads(("key", "value"), memory_size, options)
        self.coverage = Coverage(options.head_size) if has_coverage else None

    def forward(self, x: Tensor, attention: Attention, wants_weights: bool) -> tuple[Tensor, Tensor | None]:
        context, weights = attention.to_source(self, self.query(self.input_of(x)), wants_weights)
        return self.add_residual(x, self.output(context)), weights

    def attend(
        self,
        query: Tensor,
        keys: Tensor,
        values: Tensor,
        bias: Tensor,
        wants_weights: bool,
        covered: Covered | None = None,
    ) -> tuple[Tensor, Tensor | None]:
        if not self.coverage:
            return self.dot_product(query, keys, values, bias, wants_weights)
        scores = self.scores(query, keys, bias)
        first = self.coverage(scores[:, 0], query[:, 0], covered)
        weights = torch.cat([first[:, None], scores[:, 1:].softmax(dim=-1)], dim=1)
        return self.attention_dropout(weights) @ values, weights if wants_weights else None


class AverageAttention(Sublayer):
    """In place of a decoder's self-attention, a gated mean of its inputs so far (Zhang et al. 2018)."""

    def __init__(self, options: TransformerDecoderOptions) -> None:
        super().__init__(options)
        width = options.width
        # As in OpenNMT-py, whatever the other feed-forward layers are.
        plain = TransformerDecoderOptions(
            dec_hid_size=width,
            heads=1,
            transformer_ff=width,
            add_ffnbias=True,
            dropout=options.attention_dropout,
        )
        self.feed_forward = FeedForward(plain) if options.aan_useffn else nn.Identity()
        self.gates = Linear(2 * width, width, parts=2)

    def forward(self, x: Tensor, attention: Attention) -> Tensor:
        own = self.input_of(x)
        mean = self.feed_forward(attention.mean_so_far(self, own))
        of_own, of_mean = self.gates(torch.cat([own, mean], dim=1)).sigmoid().chunk(2, dim=1)
        return self.add_residual(x, of_own * own + of_mean * mean)
