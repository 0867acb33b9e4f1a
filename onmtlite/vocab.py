"""Tokens and their ids."""

import unicodedata
from collections.abc import Collection, Iterable, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from itertools import count

from onmtlite.io.container import Header

SPECIALS = ("<unk>", "<blank>", "<s>", "</s>")  # as vocabularies that are built here spell them
UNKNOWN_TOKEN, _, START_TOKEN, _ = SPECIALS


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

    specials = SpecialIds()
    reserved = frozenset(range(len(SPECIALS)))  # the ids that stand for no text

    def __init__(self, words: Iterable[str]) -> None:
        self.tokens = list(dict.fromkeys([*SPECIALS, *words]))

    @cached_property
    def words(self) -> list[str]:
        return [token for index, token in enumerate(self.tokens) if index not in self.reserved]

    @property
    def unknown_token(self) -> str:
        return self.tokens[self.specials.unk]

    def __len__(self) -> int:
        return len(self.tokens)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Vocab) and (self.tokens, self.specials) == (other.tokens, other.specials)

    def __contains__(self, token: str) -> bool:
        return token in self._ids

    def encode(self, tokens: Iterable[str]) -> list[int]:
        ids = self._ids
        return [ids.get(token) or self._id_in_another_form(token) for token in tokens]

    def decode(self, ids: Iterable[int]) -> list[str]:
        return [self.tokens[index] for index in ids]

    def extended(self, words: Iterable[str]) -> "Vocab":
        """With the new ones among these words at the end, so that every id keeps its meaning."""
        return Vocab([*self.words, *words])

    def to_header(self) -> Header:
        return {"words": self.words}

    @staticmethod
    def from_header(header: Header) -> "Vocab":
        if "specials" not in header:
            return Vocab(header["words"])
        specials = header["specials"] | {"never_output": tuple(header["specials"]["never_output"])}
        return PretrainedVocab(header["words"], SpecialIds(**specials), header["reserved"])

    @cached_property
    def _ids(self) -> dict[str, int]:
        return dict(zip(self.words, count(len(SPECIALS))))

    def _id_in_another_form(self, token: str) -> int:
        """The same word may be written with its accents composed or not."""
        return self._composed_ids.get(unicodedata.normalize("NFC", token), self.specials.unk)

    @cached_property
    def _composed_ids(self) -> dict[str, int]:
        return {unicodedata.normalize("NFC", word): index for word, index in reversed(self._ids.items())}


class PretrainedVocab(Vocab):
    """A token for each row of a pretrained embedding, with the special ones wherever that model has them.

    These are looked up like any other, since its tokenizer adds them and never makes one from text.
    """

    def __init__(self, tokens: Iterable[str], specials: SpecialIds, reserved: Iterable[int]) -> None:
        self.tokens, self.specials, self.reserved = list(tokens), specials, frozenset(reserved)

    def encode(self, tokens: Iterable[str]) -> list[int]:
        ids, unknown = self._ids, self.specials.unk
        return [ids.get(token, unknown) for token in tokens]

    def extended(self, words: Iterable[str]) -> "PretrainedVocab":
        new = dict.fromkeys(word for word in words if word not in self)
        return PretrainedVocab([*self.tokens, *new], self.specials, self.reserved)

    def rearranged(self, tokens: Sequence[str], reserved: Collection[str]) -> "PretrainedVocab":
        """Of other tokens, among which the special ones may have moved."""
        ids, old = dict(zip(tokens, count())), self.specials
        unk, pad, start, eos, *banned = (
            ids[token] for token in self.decode([old.unk, old.pad, old.start, old.eos, *old.never_output])
        )
        specials = SpecialIds(unk, pad, start, eos, tuple(banned))
        return PretrainedVocab(tokens, specials, (ids[token] for token in reserved if token in ids))

    def to_header(self) -> Header:
        return {"words": self.tokens, "specials": asdict(self.specials), "reserved": sorted(self.reserved)}

    @cached_property
    def _ids(self) -> dict[str, int]:
        return dict(zip(self.tokens, count()))


def filler(row: int) -> str:
    """The token of an embedding row that a pretrained tokenizer does not use."""
    return f"<unused:{row}>"


def is_filler(token: str) -> bool:
    return token.startswith("<unused:")


def pruned_vocab(ranked: Sequence[str], size: int, multiple: int = 1) -> Vocab:
    """The first `size` distinct words, with fillers until the whole length is a multiple of `multiple`."""
    words = Vocab(ranked).words[:size]
    fillers = -(len(words) + len(SPECIALS)) % multiple
    return Vocab([*words, *(f"averyunlikelytoken{index}" for index in range(fillers))])
