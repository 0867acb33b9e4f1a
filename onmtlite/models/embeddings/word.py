"""Word vectors, merged with those of any word features, and with sinusoidal positions if asked."""

from collections.abc import Sequence
from typing import Literal, Self

import torch
from pydantic import Field, model_validator
from torch import Tensor, nn

from onmtlite.errors import UserError
from onmtlite.models.embeddings.base import Embeddings
from onmtlite.models.layers.dropout import Dropout
from onmtlite.models.layers.linear import Linear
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
    class Options(Embeddings.Options, FeatureOptions):
        """Embeddings."""

        scale_embeddings: bool = Field(
            False, description="Multiply vectors by the root of their width, as -position_encoding does."
        )
        position_encoding_type: Literal["SinusoidalInterleaved", "SinusoidalConcat"] = Field(
            "SinusoidalInterleaved", description="For text: sines and cosines in turn, or all sines first."
        )

        def idle(self) -> set[str]:
            return set() if self.position_encoding else {"position_encoding_type"}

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
        self.position_encoding = options.position_encoding
        self.sinusoids = SINUSOIDS[options.position_encoding_type]
        self.scale = self.output_size**0.5 if options.position_encoding or options.scale_embeddings else 1
        self.dropout = Dropout(options.dropout)

    def forward(self, ids: Tensor, positions: Tensor) -> Tensor:
        x = self._merged(ids) if self.features else self.words(ids)
        if self.position_encoding:
            x = self.sinusoids(positions, self.output_size).add(x, alpha=self.scale)
        elif self.scale != 1:
            x = x * self.scale
        return self.dropout(x)

    def _merged(self, ids: Tensor) -> Tensor:
        parts = [table(column) for table, column in zip([self.words, *self.features], ids.T, strict=True)]
        if self.merge == "sum":
            return torch.stack(parts).sum(dim=0)
        return self.mlp(torch.cat(parts, dim=1)).relu() if self.mlp else torch.cat(parts, dim=1)
