"""All that turns raw text into ids and back. It travels in prepared data and in every checkpoint."""

from base64 import b64decode, b64encode
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

from onmtlite import container
from onmtlite.container import Format, Header
from onmtlite.data.tokenizer import Tokenizer
from onmtlite.vocab import Vocab

VOCABULARY = Format("vocabulary", 1)


@dataclass(frozen=True)
class Side:
    tokenizer: Tokenizer
    vocab: Vocab

    def text(self, ids: Iterable[int]) -> str:
        return self.tokenizer.decode(self.vocab.decode(ids))

    def to_header(self) -> Header:
        model = self.tokenizer.subword_model
        return {
            "lower": self.tokenizer.lower,
            "sentencepiece": b64encode(model).decode() if model else None,
            "words": self.vocab.words,
        }

    @classmethod
    def from_header(cls, header: Header) -> Self:
        model = b64decode(header["sentencepiece"]) if header["sentencepiece"] else None
        return cls(Tokenizer(header["lower"], model), Vocab(header["words"]))


@dataclass(frozen=True)
class Lexicon:
    src: Side
    tgt: Side

    def to_header(self) -> Header:
        return {"src": self.src.to_header(), "tgt": None if self.tgt == self.src else self.tgt.to_header()}

    @classmethod
    def from_header(cls, header: Header) -> Self:
        src = Side.from_header(header["src"])
        return cls(src, Side.from_header(header["tgt"]) if header["tgt"] else src)

    def save(self, path: str) -> None:
        container.write(path, VOCABULARY.stamp({"lexicon": self.to_header()}), {})

    @classmethod
    def load(cls, path: str) -> Self:
        """From a vocabulary file or a checkpoint."""
        header = container.read_header(path)
        if header.get("kind") != "checkpoint":
            VOCABULARY.check(path, header)
        with container.intact(path):
            return cls.from_header(header["lexicon"])
