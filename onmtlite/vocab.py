"""Tokens and their ids."""

from collections.abc import Iterable, Sequence
from itertools import count

from onmtlite.files import read_lines

SPECIALS = ("<unk>", "<blank>", "<s>", "</s>")
UNK, PAD, BOS, EOS = range(len(SPECIALS))


class Vocab:
    """The special tokens, then `words` in order. Text that spells a special token reads as unknown."""

    def __init__(self, words: Iterable[str]) -> None:
        self.tokens = list(dict.fromkeys([*SPECIALS, *words]))
        self._ids = dict(zip(self.words, count(len(SPECIALS))))

    @property
    def words(self) -> list[str]:
        return self.tokens[len(SPECIALS) :]

    def __len__(self) -> int:
        return len(self.tokens)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Vocab) and self.tokens == other.tokens

    def encode(self, tokens: Iterable[str]) -> list[int]:
        return [self._ids.get(token, UNK) for token in tokens]

    def decode(self, ids: Iterable[int]) -> list[str]:
        return [self.tokens[index] for index in ids]


def pruned_vocab(ranked: Sequence[str], size: int, multiple: int = 1) -> Vocab:
    """The first `size` distinct words, with fillers until the whole length is a multiple of `multiple`."""
    words = Vocab(ranked).words[:size]
    fillers = -(len(words) + len(SPECIALS)) % multiple
    return Vocab([*words, *(f"averyunlikelytoken{index}" for index in range(fillers))])


def read_word_list(path: str) -> list[str]:
    """The first field of each line, so that a count or a score may follow the token."""
    return [fields[0] for line in read_lines(path) if (fields := line.split())]
