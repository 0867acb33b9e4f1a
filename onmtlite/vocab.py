"""Tokens and their ids."""

import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import count

SPECIALS = ("<unk>", "<blank>", "<s>", "</s>")
UNK, PAD, BOS, EOS = range(len(SPECIALS))


@dataclass(frozen=True)
class SpecialIds:
    """The ids to which models and search give a meaning. By default, those of a vocabulary built here."""

    unk: int = 0
    pad: int = 1  # also CTC's blank
    start: int = 2  # the decoder's first input
    eos: int = 3
    never_output: tuple[int, ...] = (1, 2)


class Vocab:
    """The special tokens, then `words` in order. Text that spells a special token reads as unknown."""

    def __init__(self, words: Iterable[str]) -> None:
        self.tokens = list(dict.fromkeys([*SPECIALS, *words]))
        self.specials = SpecialIds()
        self._ids = dict(zip(self.words, count(len(SPECIALS))))

    @property
    def words(self) -> list[str]:
        return self.tokens[len(SPECIALS) :]

    def __len__(self) -> int:
        return len(self.tokens)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Vocab) and self.tokens == other.tokens

    def encode(self, tokens: Iterable[str]) -> list[int]:
        return [self._ids.get(token) or self._id_in_another_form(token) for token in tokens]

    def _id_in_another_form(self, token: str) -> int:
        """The same word may be written with its accents composed or not."""
        return self._composed_ids.get(unicodedata.normalize("NFC", token), UNK)

    @cached_property
    def _composed_ids(self) -> dict[str, int]:
        return {unicodedata.normalize("NFC", word): index for word, index in reversed(self._ids.items())}

    def decode(self, ids: Iterable[int]) -> list[str]:
        return [self.tokens[index] for index in ids]


def pruned_vocab(ranked: Sequence[str], size: int, multiple: int = 1) -> Vocab:
    """The first `size` distinct words, with fillers until the whole length is a multiple of `multiple`."""
    words = Vocab(ranked).words[:size]
    fillers = -(len(words) + len(SPECIALS)) % multiple
    return Vocab([*words, *(f"averyunlikelytoken{index}" for index in range(fillers))])
