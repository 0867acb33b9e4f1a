"""Raw text to tokens, and back."""

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

from sentencepiece import SentencePieceProcessor


@dataclass(frozen=True)
class Tokenizer:
    """Splits at white space, or into the pieces of a SentencePiece model."""

    lower: bool = False
    subword_model: bytes | None = field(default=None, repr=False)

    @cached_property
    def _processor(self) -> SentencePieceProcessor:
        return SentencePieceProcessor(model_proto=self.subword_model)

    def clean(self, line: str) -> str:
        """The text that a subword model learns from and splits."""
        return " ".join(unicodedata.normalize("NFC", line.lower() if self.lower else line).split())

    def encode(self, line: str) -> list[str]:
        if self.subword_model is None:
            return (line.lower() if self.lower else line).split()
        return self._processor.encode(self.clean(line), out_type=str)

    def decode(self, tokens: Sequence[str]) -> str:
        if self.subword_model is None:
            return " ".join(tokens)
        return " ".join(self._processor.decode_pieces(list(tokens)).split())  # a byte piece may be an LF

    def pieces(self) -> list[str]:
        """Every token that the subword model can produce from text that it covers."""
        if self.subword_model is None:
            return []
        model = self._processor
        ids = (i for i in range(model.get_piece_size()) if not (model.is_control(i) or model.is_unknown(i)))
        return [model.id_to_piece(i) for i in ids]
