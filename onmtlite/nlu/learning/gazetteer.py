"""The entities of the training examples, sought again in other sentences."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

from onmtlite.nlu.learning.subtokens import Subtoken, word
from onmtlite.nlu.learning.tags import Mention, TaggedSpan

_MAX_WORDS = 12


@dataclass(frozen=True)
class Gazetteer:
    types: dict[str, list[int]]  # by the words, joined with spaces; a type that several had is there twice

    @classmethod
    def of(cls, sentences: Sequence[Sequence[Subtoken]], annotated: Sequence[Sequence[TaggedSpan]]) -> Self:
        seen = Counter(
            (" ".join(map(word, subtokens[span.first : span.stop])), span.type)
            for subtokens, spans in zip(sentences, annotated, strict=True)
            for span in spans
            if span.stop - span.first <= _MAX_WORDS
        )
        types: dict[str, list[int]] = {}
        for (text, kind), count in seen.items():
            types.setdefault(text, []).extend([kind] * min(count, 2))
        return cls(types)

    def find(self, subtokens: Sequence[Subtoken], annotated: Sequence[TaggedSpan] = ()) -> Iterator[Mention]:
        """An example's own annotations do not count, or training would trust the gazetteer blindly."""
        if not self.types:
            return
        words, own = list(map(word, subtokens)), {span[:3] for span in annotated}
        for first, text in enumerate(words):
            stop = first + 1
            while True:
                if kinds := self.types.get(text):
                    for kind in dict.fromkeys(kinds):
                        if kinds.count(kind) > ((first, stop, kind) in own):
                            yield first, stop, kind
                if stop == len(words) or text not in self._prefixes:
                    break
                text, stop = f"{text} {words[stop]}", stop + 1

    @cached_property
    def _prefixes(self) -> set[str]:
        return {text[:at] for text in self.types for at, character in enumerate(text) if character == " "}


def mention_features(subtokens: Sequence[Subtoken], mentions: Sequence[Mention]) -> Iterator[str]:
    """Of a sentence: each mention's type, alone, with its length and with the word on either side."""
    for first, stop, kind in mentions:
        before = word(subtokens[first - 1]) if first else "<"
        after = word(subtokens[stop]) if stop < len(subtokens) else ">"
        yield from (f"{kind}", f"{kind} of {min(stop - first, 3)}", f"{before} < {kind}", f"{kind} > {after}")
