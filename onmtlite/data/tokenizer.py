"""Raw text to tokens, and back."""

import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

from onmtlite.data.features import SEPARATOR, checked_fields, split_token
from onmtlite.data.transforms.affixes import Affix, Suffix
from onmtlite.data.transforms.base import Noise, Transform
from onmtlite.data.transforms.sentencepiece import SentencePiece
from onmtlite.vocab import SPECIALS, UNK


@dataclass(frozen=True)
class Tokenizer:
    """Splits at white space, then into the pieces of any SentencePiece model, then applies any transforms."""

    lower: bool = False
    subword_model: bytes | None = field(default=None, repr=False)
    features: int = 0  # on each word; every piece of a word gets them
    transforms: tuple[Transform, ...] = ()
    feature_defaults: str = ""  # for a word that has none

    @cached_property
    def steps(self) -> tuple[Transform, ...]:
        return (
            (SentencePiece(self.subword_model), *self.transforms) if self.subword_model else self.transforms
        )

    @property
    def splitters(self) -> list[Transform]:
        return [step for step in self.steps if step.splits_words]

    def with_steps(self, steps: Iterable[Transform | None]) -> Self:
        """In one canonical form, so that tokenisers which do the same are equal."""
        chain = tuple(filter(None, steps))
        if chain and isinstance(first := chain[0], SentencePiece) and first == first.for_translation():
            return replace(self, subword_model=first.model, transforms=chain[1:])
        return replace(self, subword_model=None, transforms=chain)

    def for_translation(self) -> Self:
        return self.with_steps(step.for_translation() for step in self.steps)

    def clean(self, line: str) -> str:
        """The text that a subword model learns from."""
        words = line.split()
        text = " ".join([word.partition(SEPARATOR)[0] for word in words] if self.features else words)
        return unicodedata.normalize("NFC", text.lower() if self.lower else text)

    def encode(self, line: str, noise: Noise | None = None) -> list[str]:
        """A blank line has no tokens, and so no prefix."""
        tokens = self._words(line)
        return self._transformed(tokens, self.steps, noise) if tokens and self.steps else tokens

    def encode_start(self, text: str) -> list[str]:
        """The tokens of an output that starts with this text, which may be empty."""
        return self._transformed(
            self._words(text), (s for s in self.steps if not isinstance(s, Suffix)), None
        )

    def decode(self, tokens: Sequence[str]) -> str:
        words = [split_token(token, self.features)[0] for token in tokens]
        for step in reversed(self.steps):
            words = step.undo(words)
        return " ".join(words)

    def pieces(self) -> list[str]:
        """Every token that the subword model can produce from text that it covers."""
        return SentencePiece(self.subword_model).pieces() if self.subword_model else []

    def _words(self, line: str) -> list[str]:
        if not self.features:
            return (line.lower() if self.lower else line).split()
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
                    SEPARATOR.join([piece, *rest])
                    for word, *rest in words
                    for piece in step.apply([word], noise)
                ]
            else:
                unknown = SEPARATOR.join([SPECIALS[UNK]] * self.features)
                tokens = self._completed(step.apply(tokens, noise), self.feature_defaults or unknown)
        return tokens

    @staticmethod
    def _completed(tokens: Iterable[str], features: str) -> list[str]:
        return [token if SEPARATOR in token else f"{token}{SEPARATOR}{features}" for token in tokens]
