"""SentencePiece, with sampling."""

import unicodedata
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

from sentencepiece import SentencePieceProcessor

from onmtlite.data.subword import (
    OTHER_SPACES,
    WORD_MARK,
    parse_model,
    read_subword_model,
    restricted,
    split_keeping,
)
from onmtlite.data.subword_sampling import SubwordSampler
from onmtlite.data.transforms.base import Noise, Transform
from onmtlite.data.transforms.subword_options import SubwordOptions
from onmtlite.registry import transforms


@transforms.register("sentencepiece")
@dataclass(frozen=True)
class SentencePiece(Transform):
    class Options(SubwordOptions):
        """Transforms."""

    splits_words = True

    model: bytes = field(repr=False)
    nbest: int = 1
    alpha: float = 0.0

    @classmethod
    def build(cls, options: Options, side: str) -> Self:
        model = read_subword_model(options.model_path(side))
        if allowed := options.allowed_subwords(side):
            model = restricted(parse_model(model), set(allowed))
        return cls(model, options.of(side, "subword_nbest"), options.of(side, "subword_alpha"))

    @cached_property
    def _processor(self) -> SentencePieceProcessor:
        return SentencePieceProcessor(model_proto=self.model)

    @cached_property
    def _sampler(self) -> SubwordSampler:
        return SubwordSampler(self._processor, self.nbest, self.alpha)

    @cached_property
    def _kept_spaces(self) -> str:
        """Those that it has as symbols of their own, which alone score 0. Others count as plain spaces."""
        model = self._processor
        ids = zip(OTHER_SPACES, map(model.piece_to_id, OTHER_SPACES), strict=True)
        return "".join(space for space, i in ids if not model.is_unknown(i) and model.get_score(i) == 0)

    def words_of(self, text: str) -> list[str]:
        return split_keeping(text, self._kept_spaces)

    def apply(self, tokens: list[str], noise: Noise | None) -> list[str]:
        text = unicodedata.normalize("NFC", " ".join(tokens))
        if noise is None or self.nbest in (0, 1):
            return self._processor.encode(text, out_type=str)
        return self._sampler.sample(text, noise.random)

    def undo(self, tokens: list[str]) -> list[str]:
        # A subword copied from the source's model keeps its word mark, and a byte may be an LF.
        return self.words_of(self._processor.decode_pieces(tokens).replace(WORD_MARK, " ")) if tokens else []

    def for_translation(self) -> Self:
        return type(self)(self.model)

    def has_split(self, line: str) -> bool:
        return f" {WORD_MARK}" in f" {line}"

    def subwords(self) -> list[str]:
        """Every token that it can produce from text that it covers."""
        model = self._processor
        ids = (i for i in range(model.get_piece_size()) if not (model.is_control(i) or model.is_unknown(i)))
        return [model.id_to_piece(i) for i in ids]
