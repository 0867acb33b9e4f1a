"""Word embeddings, merged with those of any word features, and with absolute positions if asked."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Literal, Self

import torch
from pydantic import Field, model_validator
from torch import Tensor, nn

from onmtlite.errors import UserError
from onmtlite.models.embeddings.base import Embeddings
from onmtlite.models.layers.dropout import Dropout
from onmtlite.models.layers.linear import Linear
from onmtlite.models.layers.norm import NormOptions, layer_norm
from onmtlite.models.layers.positions import SINUSOIDS
from onmtlite.models.shared_options import InputOptions
from onmtlite.registry import embeddings


class FeatureOptions(InputOptions):
    """Source word features."""

    feat_merge: Literal["concat", "sum", "mlp"] = Field(
        "concat",
        description="How features join the word; mlp is concat, a layer of the word's width, and ReLU.",
    )
    feat_vec_size: list[int] = Field(
        [-1], min_length=1, description="One width for all features, or one for each; -1 uses the exponent."
    )
    feat_vec_exponent: float = Field(0.7, gt=0, le=1, description="A feature of V values is V^this wide.")

    @model_validator(mode="after")
    def _sums_have_one_width(self) -> Self:
        if self.feat_merge == "sum" and {*self.feat_vec_size} - {-1, self.vector_size("src")}:
            raise ValueError(
                "With -feat_merge sum each feature has the word's width; leave out -feat_vec_size"
            )
        return self

    def feature_widths(self, vocab_sizes: Sequence[int]) -> list[int]:
        if self.feat_merge == "sum":
            return [self.vector_size("src")] * len(vocab_sizes)
        given = self.feat_vec_size * len(vocab_sizes) if len(self.feat_vec_size) == 1 else self.feat_vec_size
        if len(given) != len(vocab_sizes):
            raise UserError(
                f"-feat_vec_size has {len(given)} widths, but the data has {len(vocab_sizes)} features."
            )
        return [
            width if width > 0 else int(size**self.feat_vec_exponent)
            for width, size in zip(given, vocab_sizes, strict=True)
        ]


@embeddings.register("word")
class WordEmbeddings(Embeddings):
    class Options(Embeddings.Options, FeatureOptions, NormOptions):
        """Embeddings."""

        scale_embeddings: bool = Field(
            False, description="Multiply vectors by the root of their width, as -position_encoding does."
        )
        embedding_scale: float = Field(0.0, ge=0, description="If positive, multiply them by this instead.")
        position_encoding_type: Literal[
            "SinusoidalInterleaved", "SinusoidalConcat", "SinusoidalMarian", "Learned"
        ] = Field(
            "SinusoidalInterleaved",
            description="For text: sines and cosines in turn, all sines first (in two ways), or learned.",
        )
        n_positions: int = Field(1024, gt=0, le=1 << 20, description="How many positions are learned.")
        position_shift: int = Field(0, ge=0, description="The position of the first token.")
        embedding_norm: bool = Field(False, description="Normalise the vectors after adding positions.")

        @property
        def learns_positions(self) -> bool:
            return self.position_encoding and self.position_encoding_type == "Learned"

        def idle(self) -> set[str]:
            idle = set() if self.position_encoding else {"position_encoding_type", "position_shift"}
            idle |= set() if self.learns_positions else {"n_positions"}
            idle |= set() if self.embedding_norm else set(NormOptions.model_fields)
            return idle | {"scale_embeddings"} if self.embedding_scale else idle

        @model_validator(mode="after")
        def _a_position_is_left(self) -> Self:
            if self.learns_positions and self.position_shift >= self.n_positions:
                raise ValueError(f"-position_shift must be less than -n_positions ({self.n_positions})")
            return self

    def __init__(self, options: Options, side: str, vocab_sizes: Sequence[int]) -> None:
        size, (words, *features) = options.vector_size(side), vocab_sizes
        widths = options.feature_widths(features) if features else []
        self.merge = options.feat_merge
        super().__init__(
            words, word_size=size, output_size=size + sum(widths) if self.merge == "concat" else size
        )
        self.features = nn.ModuleList()
        for values, width in zip(features, widths, strict=True):
            self.features.append(table := nn.Embedding(values, width))
            nn.init.normal_(table.weight, std=size**-0.5)
        self.mlp = Linear(size + sum(widths), size) if features and self.merge == "mlp" else None
        is_scaled = options.position_encoding or options.scale_embeddings
        self.scale = options.embedding_scale or (self.output_size**0.5 if is_scaled else 1)
        self.position_shift = options.position_shift
        self.positions: Callable[[Tensor], Tensor] | None
        if options.learns_positions:
            self.positions = learned = nn.Embedding(options.n_positions, self.output_size)
            nn.init.normal_(learned.weight, std=self.scale * size**-0.5)  # as large as the scaled words
            self.max_length = options.n_positions - options.position_shift
        elif options.position_encoding:
            self.positions = partial(SINUSOIDS[options.position_encoding_type], size=self.output_size)
        else:
            self.positions = None
        self.norm = layer_norm(self.output_size, options) if options.embedding_norm else nn.Identity()
        self.dropout = Dropout(options.dropout)

    def forward(self, ids: Tensor, positions: Tensor) -> Tensor:
        x = self._merged(ids) if self.features else self._look_up(ids)
        if self.positions:
            dtype = self.words.weight.dtype
            x = self.positions(positions + self.position_shift).to(dtype).add(x, alpha=self.scale)
        elif self.scale != 1:
            x = x * self.scale
        return self.dropout(self.norm(x))

    def _merged(self, ids: Tensor) -> Tensor:
        parts = [table(column) for table, column in zip([self.words, *self.features], ids.T, strict=True)]
        if self.merge == "sum":
            return torch.stack(parts).sum(dim=0)
        return self.mlp(torch.cat(parts, dim=1)).relu() if self.mlp else torch.cat(parts, dim=1)
