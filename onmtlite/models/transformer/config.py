"""One config for every Transformer here: ours, OpenNMT-py's and the pretrained families."""

from typing import Annotated, Literal, Self

from pydantic import Field, field_validator, model_validator

from onmtlite.models.layers.coverage import CoverageOptions
from onmtlite.models.layers.norm import NormOptions
from onmtlite.models.shared_options import WIDEST, DecoderStackOptions, StackOptions
from onmtlite.options import ADJUSTABLE

_GATED = {"silu": "swish", "gated-gelu": "gelu"}  # OpenNMT-py's names for an activation with gating


class TransformerOptions(StackOptions, NormOptions):
    """Transformer."""

    heads: int = Field(8, gt=0, description="Attention heads.")
    head_dim: int = Field(0, ge=0, le=WIDEST, description="Width of a head; 0 is the width over -heads.")
    attn_scaling: float = Field(
        0.0, ge=0, description="Multiply attention scores by this; 0 is one over the root of a head's width."
    )
    attention_dropout: Annotated[float, ADJUSTABLE] = Field(
        0.1, ge=0, lt=1, description="Dropout on attention weights."
    )
    add_qkvbias: bool = Field(False, description="Biases in the attention projections.")
    add_key_bias: bool = Field(True, description="With -add_qkvbias, keys have a bias too.")

    transformer_ff: int = Field(2048, gt=0, description="Width inside the feed-forward layers.")
    pos_ffn_activation_fn: Literal["relu", "gelu", "gelu-tanh", "swish", "silu", "gated-gelu"] = Field(
        "relu", description="Their activation. The last two are swish and gelu with -gated_ffn."
    )
    gated_ffn: bool = Field(
        False, description="Multiply the activation by a second projection, as in SwiGLU and GEGLU."
    )
    activation_dropout: Annotated[float | None, ADJUSTABLE] = Field(
        None, ge=0, lt=1, description="Dropout after that activation; by default -dropout."
    )
    add_ffnbias: bool = Field(False, description="Biases in the feed-forward layers.")

    norm_placement: Literal["pre", "post"] = Field(
        "pre", description="Normalise each sublayer's input, or its sum with the residual."
    )
    final_norm: bool = Field(True, description="A norm after the last layer of the encoder and the decoder.")

    max_relative_positions: int = Field(
        0,
        ge=-1,
        le=WIDEST,
        description="Self-attention learns a vector for each distance up to this; -1 is RoPE, and 0 is off.",
    )
    relative_positions_buckets: int = Field(
        0, ge=0, le=WIDEST, description="Self-attention learns a bias for this many ranges of distance (T5)."
    )
    relative_positions_max_distance: int = Field(
        128, gt=0, description="Distances from this one on share the last of those buckets."
    )

    use_ckpting: Annotated[list[Literal["mha", "ffn"]], ADJUSTABLE] = Field(
        [],
        description="Activation checkpointing: save memory by running the attention (mha) or "
        "feed-forward (ffn) sublayers again in the backward pass.",
    )

    @property
    def head_size(self) -> int:
        return self.head_dim or self.width // self.heads

    @property
    def activation(self) -> str:
        return _GATED.get(self.pos_ffn_activation_fn, self.pos_ffn_activation_fn)

    @property
    def is_gated(self) -> bool:
        return self.gated_ffn or self.pos_ffn_activation_fn in _GATED

    @property
    def is_rotary(self) -> bool:
        return self.max_relative_positions == -1

    @property
    def sees_distances(self) -> bool:
        return self.max_relative_positions != 0 or self.relative_positions_buckets > 0

    @property
    def can_pack(self) -> bool:
        """Whether its attention is plain enough for the kernel that reads packed tokens."""
        return self.max_relative_positions <= 0 and not self.relative_positions_buckets

    def idle(self) -> set[str]:
        idle = set() if self.add_qkvbias else {"add_key_bias"}
        return idle if self.relative_positions_buckets else idle | {"relative_positions_max_distance"}

    @model_validator(mode="after")
    def _sizes_fit(self) -> Self:
        if not self.head_dim and self.width % self.heads:
            raise ValueError(f"-heads is {self.heads}; choose a divisor of -hidden_size ({self.width})")
        if self.is_rotary and self.head_size % 2:
            raise ValueError(f"RoPE rotates pairs, so a head's width must be even, and not {self.head_size}")
        buckets = self.relative_positions_buckets
        if buckets and not 4 <= buckets < 2 * self.relative_positions_max_distance:
            raise ValueError(
                f"-relative_positions_buckets is {buckets}; choose at least 4, "
                "and less than twice -relative_positions_max_distance"
            )
        return self


class TransformerDecoderOptions(DecoderStackOptions, TransformerOptions, CoverageOptions):
    """Transformer."""

    output_scale: float = Field(1.0, gt=0, description="Multiply the decoder's output by this.")
    alignment_layer: Annotated[int, ADJUSTABLE] = Field(
        -3, description="The layer that gives alignments, from 0; a negative one counts from the end."
    )
    alignment_heads: Annotated[int, ADJUSTABLE] = Field(
        0, ge=0, description="Alignments are the mean of that layer's first N heads; 0 is all."
    )
    full_context_alignment: Annotated[bool, ADJUSTABLE] = Field(
        False, description="For alignments, run that layer again and let it see the whole target."
    )
    self_attn_type: Literal["scaled-dot", "scaled-dot-flash", "average"] = Field(
        "scaled-dot",
        description="The decoder's self-attention. The first two are the same; average is a gated mean.",
    )
    aan_useffn: bool = Field(False, description="Pass that mean through a feed-forward layer.")

    @property
    def averages(self) -> bool:
        return self.self_attn_type == "average"

    @property
    def sees_distances(self) -> bool:
        return super().sees_distances and not self.averages

    @property
    def can_pack(self) -> bool:
        return super().can_pack and not self.averages and not self.coverage_attn

    def idle(self) -> set[str]:
        of_dot_products = {"full_context_alignment", "max_relative_positions", "relative_positions_buckets"}
        return super().idle() | (of_dot_products if self.averages else {"aan_useffn"})

    @field_validator("self_attn_type")
    @classmethod
    def _kernel_is_no_part_of_the_model(cls, kind: str) -> str:
        return kind.removesuffix("-flash")

    @model_validator(mode="after")
    def _alignment_exists(self) -> Self:
        lowest = -max(self.depth, 3)  # the default means the first layer of a shallow decoder
        if not lowest <= self.alignment_layer < self.depth or self.alignment_heads > self.heads:
            raise ValueError(
                "-alignment_layer and -alignment_heads must lie within the decoder's layers and heads"
            )
        return self
