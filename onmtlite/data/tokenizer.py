"""Raw text to tokens, and back."""

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

from sentencepiece import SentencePieceProcessor

from onmtlite.data.features import SEPARATOR, checked_fields, split_token


@dataclass(frozen=True)
class Tokenizer:
    """Splits at white space, or into the pieces of a SentencePiece model."""

    lower: bool = False
    subword_model: bytes | None = field(default=None, repr=False)
    features: int = 0  # on each word; every piece of a word gets them

    @cached_property
    def _processor(self) -> SentencePieceProcessor:
        return SentencePieceProcessor(model_proto=self.subword_model)

    def clean(self, line: str) -> str:
        """The text that a subword model learns from and splits."""
        words = line.split()
        text = " ".join([word.partition(SEPARATOR)[0] for word in words] if self.features else words)
        return unicodedata.normalize("NFC", text.lower() if self.lower else text)

    def encode(self, line: str) -> list[str]:
        if not self.features:
            return self._split(line)
        words = (checked_fields(token, self.features) for token in line.split())
        return [
            SEPARATOR.join([piece, *features]) for word, *features in words for piece in self._split(word)
        ]

    def decode(self, tokens: Sequence[str]) -> str:
        words = [split_token(token, self.features)[0] for token in tokens]
        if self.subword_model is None:
            return " ".join(words)
        # A piece copied from the source's model keeps its word mark, and a byte piece may be an LF.
        return " ".join(self._processor.decode_pieces(words).replace("▁", " ").split())

    def _split(self, text: str) -> list[str]:
        if self.subword_model is None:
            return (text.lower() if self.lower else text).split()
        return self._processor.encode(self.clean(text), out_type=str)

    def pieces(self) -> list[str]:
        """Every token that the subword model can produce from text that it covers."""
        if self.subword_model is None:
            return []
        model = self._processor
        ids = (i for i in range(model.get_piece_size()) if not (model.is_control(i) or model.is_unknown(i)))
        return [model.id_to_piece(i) for i in ids]
