"""All that turns raw input into ids and back. It travels in prepared data and in every checkpoint."""

import logging
import re
import unicodedata
from base64 import b64decode, b64encode
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, Self

import numpy as np

from onmtlite.data.features import split_token
from onmtlite.data.media.source import MEDIA, DataTypeOptions, FolderOptions, MediaSource
from onmtlite.data.tokenizer import Tokenizer
from onmtlite.data.transforms.base import Transform
from onmtlite.errors import BadLine, UserError
from onmtlite.io import container
from onmtlite.io.container import Format, Header
from onmtlite.options import Config
from onmtlite.vocab import UNK, Vocab

logger = logging.getLogger(__name__)

VOCABULARY = Format("vocabulary", 1)
_PART_OF_A_LETTER = re.compile(r"[\u0300-\u036f\u1161-\u11c2\u3099\u309a]")  # accents, jamo, voicing marks


@dataclass(frozen=True)
class Side:
    """One side of text."""

    tokenizer: Tokenizer
    vocab: Vocab
    feature_vocabs: tuple[Vocab, ...] = ()

    def normalized(self, text: str) -> str:
        """With accents composed or not, as they are in the vocabulary."""
        return unicodedata.normalize(self._unicode_form, text)

    @cached_property
    def _unicode_form(self) -> Literal["NFC", "NFD"]:
        words = [word for word in self.vocab.words if not word.isascii()]
        composed = sum(not unicodedata.is_normalized("NFD", word) for word in words)
        decomposed = sum(not unicodedata.is_normalized("NFC", word) for word in words)
        has_only_parts = not composed and any(map(_PART_OF_A_LETTER.search, words))  # as subwords may
        return "NFD" if decomposed > composed or has_only_parts else "NFC"

    def words(self, tokens: Sequence[str]) -> Sequence[str]:
        """The tokens without their features."""
        features = self.tokenizer.features
        return [split_token(token, features)[0] for token in tokens] if features else tokens

    def ids(self, tokens: Sequence[str]) -> np.ndarray:
        """[S], or with features [S, 1 + F]"""
        if not self.feature_vocabs:
            return np.array(self.vocab.encode(tokens), np.int64)
        columns = zip(*(split_token(token, self.tokenizer.features) for token in tokens), strict=True)
        vocabs = self.vocab, *self.feature_vocabs
        return np.array([vocab.encode(column) for vocab, column in zip(vocabs, columns, strict=True)]).T

    def to_header(self) -> Header:
        model = self.tokenizer.subword_model
        return {
            "lower": self.tokenizer.lower,
            "sentencepiece": b64encode(model).decode() if model else None,
            "words": self.vocab.words,
            "features": [vocab.words for vocab in self.feature_vocabs],
            "feature_defaults": self.tokenizer.feature_defaults,
            "transforms": [transform.to_header() for transform in self.tokenizer.transforms],
        }

    @classmethod
    def from_header(cls, header: Header) -> Self:
        model = b64decode(header["sentencepiece"]) if header["sentencepiece"] else None
        features = tuple(map(Vocab, header.get("features", ())))
        transforms = tuple(map(Transform.from_header, header.get("transforms", ())))
        defaults = header.get("feature_defaults", "")
        tokenizer = Tokenizer(header["lower"], model, len(features), transforms, defaults)
        return cls(tokenizer, Vocab(header["words"]), features)


@dataclass(frozen=True)
class Example:
    """A source, and perhaps its target, as a model takes them."""

    src: np.ndarray  # ids, or a picture [C, H, W]
    words: Sequence[str]  # of a text source
    copy_ids: Sequence[int]  # their ids as target tokens; see `Lexicon.copy_ids`
    tgt: Sequence[int] = ()  # copy ids too
    links: np.ndarray | None = None  # [L, 2]: aligned source and target positions

    @property
    def length(self) -> int:
        return len(self.words) or self.src.shape[-1]

    @property
    def word_ids(self) -> np.ndarray:
        """[S]: of a text source, without its features."""
        return self.src if self.src.ndim == 1 else self.src[:, 0]


@dataclass(frozen=True)
class Lexicon:
    src: Side | MediaSource
    tgt: Side

    @property
    def data_type(self) -> str:
        return "text" if isinstance(self.src, Side) else self.src.data_type

    @property
    def has_features(self) -> bool:
        return isinstance(self.src, Side) and bool(self.src.feature_vocabs)

    @property
    def src_tokenizer(self) -> Tokenizer | MediaSource:
        return self.src.tokenizer if isinstance(self.src, Side) else self.src

    def example(
        self, src: Sequence[str], tgt: Sequence[str] = (), links: np.ndarray | None = None
    ) -> Example:
        """From the tokens of both sides."""
        if isinstance(self.src, MediaSource):
            return Example(self.src.read(src[0]), (), (), self.tgt.vocab.encode(tgt))
        words = self.src.words(src)
        return Example(
            self.src.ids(src), words, self.copy_ids(words, words), self.copy_ids(tgt, words), links
        )

    def media_example(self, name: str, content: bytes) -> Example:
        if not isinstance(self.src, MediaSource):
            raise BadLine("this model reads text, and not images or audio.")
        return Example(self.src.options.read(name, content), (), ())

    def copy_ids(self, tokens: Sequence[str], source: Sequence[str]) -> list[int]:
        """Target ids, where a source word outside the vocabulary is V + its first position in the source."""
        ids = self.tgt.vocab.encode(tokens)
        if UNK not in ids:
            return ids
        first = dict(reversed([(word, len(self.tgt.vocab) + place) for place, word in enumerate(source)]))
        return [
            first.get(token, UNK) if index == UNK else index for token, index in zip(tokens, ids, strict=True)
        ]

    def target_tokens(self, copy_ids: Iterable[int], source: Sequence[str]) -> list[str]:
        """The way back."""
        tokens = self.tgt.vocab.tokens
        return [tokens[index] if index < len(tokens) else source[index - len(tokens)] for index in copy_ids]

    def extended(self, other: Self) -> Self:
        """With the words that only `other` has added at the end, so that every id keeps its meaning."""
        src, tgt = self.src, self.tgt
        if not (isinstance(src, Side) and isinstance(other.src, Side)):
            return replace(self, tgt=replace(tgt, vocab=Vocab([*tgt.vocab.words, *other.tgt.vocab.words])))
        new_src, new_tgt = other.src.vocab.words, other.tgt.vocab.words
        if src.vocab == tgt.vocab:
            new_src = new_tgt = [*new_src, *new_tgt]
        src = replace(src, vocab=Vocab([*src.vocab.words, *new_src]))
        return replace(self, src=src, tgt=replace(tgt, vocab=Vocab([*tgt.vocab.words, *new_tgt])))

    def log_sizes(self) -> None:
        if isinstance(self.src, Side):
            logger.info(" * src vocab size = %d", len(self.src.vocab))
            for number, vocab in enumerate(self.src.feature_vocabs):
                logger.info(" * src_feat_%d vocab size = %d", number, len(vocab))
        logger.info(" * tgt vocab size = %d", len(self.tgt.vocab))

    def located(self, config: Config, folder: str = ".") -> Self:
        """With media under -src_dir, or else `folder`. Source settings that the user repeats must agree."""
        own = {"data_type": self.data_type}
        given = config.read(DataTypeOptions).model_dump()
        if isinstance(self.src, MediaSource):
            own |= self.src.options.model_dump()
            given |= config.read(MEDIA[self.data_type], defaults=own).model_dump()
        for name, value in own.items():
            if name in config.given and given[name] != value:
                raise UserError(f"-{name} is {given[name]}, but preprocess had {value}; leave it out here.")
        if isinstance(self.src, Side):
            return self
        return replace(self, src=replace(self.src, folder=config.read(FolderOptions).src_dir or folder))

    def to_header(self) -> Header:
        return {"src": self.src.to_header(), "tgt": None if self.tgt == self.src else self.tgt.to_header()}

    @classmethod
    def from_header(cls, header: Header) -> Self:
        src, tgt = header["src"], header["tgt"]
        return cls(
            (MediaSource if "data_type" in src else Side).from_header(src), Side.from_header(tgt or src)
        )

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
