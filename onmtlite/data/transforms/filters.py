"""Transforms that change no token."""

from dataclasses import dataclass
from typing import Self

from pydantic import Field

from onmtlite.data.transforms.base import Dropped, Noise, Transform
from onmtlite.options import Options
from onmtlite.registry import transforms


class LengthLimitOptions(Options):
    """Corpora."""

    src_seq_length: int = Field(
        50, gt=0, description="Drop pairs with more source tokens. For filtertoolong, 192 by default."
    )
    tgt_seq_length: int = Field(
        50, gt=0, description="The same for the target. filtertoolong counts its start and end tokens too."
    )


@transforms.register("filtertoolong")
@dataclass(frozen=True)
class FilterTooLong(Transform):
    class Options(LengthLimitOptions, Transform.Options):
        """Transforms: filtertoolong."""

        src_seq_length: int = Field(192, gt=0)
        tgt_seq_length: int = Field(192, gt=0)

    keeps_positions = True

    longest: int
    reason: str

    @classmethod
    def build(cls, options: Options, side: str) -> Self:
        if side == "src":
            return cls(
                options.src_seq_length, f"a source longer than -src_seq_length {options.src_seq_length}"
            )
        return cls(
            options.tgt_seq_length - 2, f"a target longer than -tgt_seq_length {options.tgt_seq_length}"
        )

    def apply(self, tokens: list[str], noise: Noise | None) -> list[str]:
        if len(tokens) > self.longest:
            raise Dropped(self.reason)
        return tokens

    def for_translation(self) -> None:
        return None


@transforms.register("inferfeats")
class InferFeatures(Transform):
    """Needs no step of its own, as `Tokenizer` gives every subword its word's features."""

    @classmethod
    def build(cls, options: Transform.Options, side: str) -> None:
        return None
