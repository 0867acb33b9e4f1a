"""Raw text to tokens, and back."""

import unicodedata
from base64 import b64decode, b64encode
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

from onmtlite.data.features import SEPARATOR, checked_fields, split_token
from onmtlite.data.subword import OTHER_SPACES, split_keeping
from onmtlite.data.transforms.affixes import Affix, Suffix
from onmtlite.data.transforms.base import Noise, Transform
from onmtlite.data.transforms.pretrained import PretrainedSubwords
from onmtlite.data.transforms.sentencepiece import SentencePiece
from onmtlite.io.container import Header
from onmtlite.vocab import UNKNOWN_TOKEN


@dataclass(frozen=True)
class Tokenizer:
    """A chain of steps. The first that splits words decides what white space means.

    Without such a step, tokens are what lies between white space.
    """

    lower: bool = False
    steps: tuple[Transform, ...] = ()
    features: int = 0  # on each word; every subword of a word gets them
    feature_defaults: str = ""  # for a word that has none

    @cached_property
    def splitters(self) -> list[Transform]:
        return [step for step in self.steps if step.splits_words]

    @property
    def sentencepiece(self) -> bytes | None:
        """The model of the first step, if that is SentencePiece."""
        return self.steps[0].model if self.steps and isinstance(self.steps[0], SentencePiece) else None

    @cached_property
    def pretrained(self) -> PretrainedSubwords | None:
        """A pretrained model's own tokenizer, which is always the first step."""
        return self.steps[0] if self.steps and isinstance(self.steps[0], PretrainedSubwords) else None

    @property
    def is_pretrained(self) -> bool:
        return self.pretrained is not None

    def with_steps(self, steps: Iterable[Transform | None]) -> Self:
        return replace(self, steps=tuple(filter(None, steps)))

    def with_first(self, step: Transform) -> Self:
        return self.with_steps([step, *self.steps[1:]])

    def for_translation(self) -> Self:
        return self.with_steps(step.for_translation() for step in self.steps)

    def encode(self, line: str, noise: Noise | None = None) -> list[str]:
        """A blank line has no tokens, and so no prefix."""
        tokens = self._words(line)
        return self._transformed(tokens, self.steps, noise) if tokens and self.steps else tokens

    def encode_start(self, text: str) -> list[str]:
        """The tokens of an output that starts with this text, which may be empty."""
        steps = (step for step in self.steps if not isinstance(step, Suffix))
        return self._transformed(self._words(text), steps, None)

    def decode(self, tokens: Sequence[str]) -> str:
        words = [split_token(token, self.features)[0] for token in tokens]
        for step in reversed(self.steps):
            words = step.undo(words)
        return " ".join(words)

    def added_tokens(self) -> list[str]:
        """What its steps add to lines, such as tags, in the form in which it reaches the vocabulary."""
        added: list[str] = []
        for step in self.steps:
            added = step.apply(added, None) if added and step.splits_words else added
            added = [*added, *step.added_tokens()]
        return added

    def truncated(self, tokens: list[str], length: int) -> list[str]:
        """The first tokens, still closed as a pretrained model expects."""
        if len(tokens) <= length:
            return tokens
        closing = min(len(self.pretrained.after), length) if self.pretrained else 0
        return tokens[: length - closing] + tokens[len(tokens) - closing :]

    def clean(self, line: str) -> str:
        """The text that a subword model learns from."""
        if self.features:
            text = " ".join(word.partition(SEPARATOR)[0] for word in line.split())
        else:
            text = " ".join(split_keeping(line, OTHER_SPACES))
        return unicodedata.normalize("NFC", text.lower() if self.lower else text)

    def subwords(self) -> list[str]:
        """Every token that its SentencePiece model can produce from text that it covers."""
        return SentencePiece(self.sentencepiece).subwords() if self.sentencepiece else []

    def to_header(self) -> Header:
        header: Header = {
            "lower": self.lower,
            "feature_defaults": self.feature_defaults,
            "sentencepiece": None,
        }
        steps = self.steps
        if self.pretrained:
            header, steps = header | self.pretrained.to_header(), steps[1:]
        elif self.sentencepiece and steps[0] == SentencePiece(self.sentencepiece):
            header["sentencepiece"], steps = b64encode(self.sentencepiece).decode(), steps[1:]
        return header | {"transforms": [step.to_header() for step in steps]}

    @classmethod
    def from_header(cls, header: Header) -> Self:
        steps = list(map(Transform.from_header, header.get("transforms", ())))
        if "pretrained" in header:
            steps.insert(0, PretrainedSubwords.from_header(header))
        elif header["sentencepiece"]:
            steps.insert(0, SentencePiece(b64decode(header["sentencepiece"])))
        features = len(header.get("features", ()))
        return cls(header["lower"], tuple(steps), features, header.get("feature_defaults", ""))

    def _words(self, line: str) -> list[str]:
        if not self.features:
            text = line.lower() if self.lower else line
            return self.splitters[0].words_of(text) if self.splitters else text.split()
        tokens = (
            self._completed(line.split(), self.feature_defaults) if self.feature_defaults else line.split()
        )
        words = (checked_fields(token, self.features) for token in tokens)
        return [SEPARATOR.join([word.lower() if self.lower else word, *rest]) for word, *rest in words]

    def _transformed(self, tokens: list[str], steps: Iterable[Transform], noise: Noise | None) -> list[str]:
        chain = list(steps)
        for place, step in reversed(list(enumerate(chain))):  # before a subword model can split a tag
            if isinstance(step, Affix):
                chain[place], tokens = step.taken_from(tokens)
        for step in chain:
            if not self.features:
                tokens = step.apply(tokens, noise)
            elif step.splits_words:
                words = (token.split(SEPARATOR) for token in tokens)
                tokens = [
                    SEPARATOR.join([subword, *rest])
                    for word, *rest in words
                    for subword in step.apply([word], noise)
                ]
            else:
                unknown = SEPARATOR.join([UNKNOWN_TOKEN] * self.features)
                tokens = self._completed(step.apply(tokens, noise), self.feature_defaults or unknown)
        return tokens

    @staticmethod
    def _completed(tokens: Iterable[str], features: str) -> list[str]:
        return [token if SEPARATOR in token else f"{token}{SEPARATOR}{features}" for token in tokens]
