"""Byte-pair encoding in subword-nmt's form, with dropout."""

import io
import random
import re
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

from subword_nmt.apply_bpe import BPE

from onmtlite.data.transforms.base import Noise, Transform
from onmtlite.data.transforms.subword_options import SubwordOptions
from onmtlite.errors import UserError
from onmtlite.io.files import read_lines
from onmtlite.registry import transforms

_GOES_ON = "@@"
_VERSION = re.compile(r"#version: 0\.[12]")


def read_codes(path: str) -> str:
    merges = []
    for number, line in enumerate(read_lines(path), 1):
        if not (line := line.strip(" \t")):
            continue
        if not (_VERSION.fullmatch(line) if number == 1 and line.startswith("#v") else line.count(" ") == 1):
            raise UserError(
                f"{path}:{number}: expected BPE codes, with the two subwords of a merge on each line."
            )
        merges.append(line)
    if all(map(_VERSION.fullmatch, merges)):
        raise UserError(f"{path} holds no BPE codes.")
    return "\n".join(merges) + "\n"


@transforms.register("bpe")
@dataclass(frozen=True)
class BytePairs(Transform):
    class Options(SubwordOptions):
        """Transforms."""

    splits_words = True

    codes: str = field(repr=False)
    allowed: str = field(default="", repr=False)  # subwords, a line each
    dropout: float = 0.0

    @classmethod
    def build(cls, options: Options, side: str) -> Self:
        allowed = "\n".join(options.allowed_subwords(side))
        return cls(read_codes(options.model_path(side)), allowed, options.of(side, "subword_alpha"))

    @cached_property
    def _encoder(self) -> BPE:
        return BPE(io.StringIO(self.codes), vocab=set(self.allowed.split("\n")) if self.allowed else None)

    def apply(self, tokens: list[str], noise: Noise | None) -> list[str]:
        return self._encoder.segment_tokens(tokens, self.dropout if noise else 0)

    def undo(self, tokens: list[str]) -> list[str]:
        return f"{' '.join(tokens)} ".replace(f"{_GOES_ON} ", "").split()

    def for_translation(self) -> Self:
        return replace(self, dropout=0.0)

    def seed(self, seed: int) -> None:
        random.seed(seed)

    def has_split(self, line: str) -> bool:
        return f"{_GOES_ON} " in line
