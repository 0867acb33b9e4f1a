"""From the two halves' scores to confidences. The constants were fitted on held-out training data."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, Self

import numpy as np

from onmtlite.nlu.learning.numerics import softmax
from onmtlite.nlu.learning.subtokens import Subtoken, word
from onmtlite.nlu.message import TOKEN_PATTERNS, Entity, Message

_SHARPNESS = 4.0
_STEEPNESS = 10.0
_MARGIN_FOR_NEW_WORDS = 0.3  # a text of nothing but new words needs this much more
_NEW_IN_ENTITY = 0.4  # what such a word counts for inside an entity, where it is to be expected
_SPELLING_COST = 0.99  # the share of its confidence that a text of nothing but new spellings loses
_SPELLING_COST_WITH_VECTORS = 0.5  # pretrained ones may know the words that the data lacks


@dataclass(frozen=True)
class ConfidenceModel:
    """Knows how much training there was, and which words and spellings it saw."""

    examples: int
    words: frozenset[str]
    trigrams: frozenset[str]

    @classmethod
    def of(cls, sentences: Sequence[Iterable[Subtoken]]) -> Self:
        words = frozenset(map(word, chain.from_iterable(sentences)))
        return cls(len(sentences), words, frozenset(chain.from_iterable(map(_trigrams, words))))

    def probabilities(self, margins: np.ndarray, deep_scores: np.ndarray) -> np.ndarray:
        """Given that the text has one of the labels. The network counts for more, the more data there was."""
        deep_weight = min(0.006 * math.sqrt(self.examples), 0.3)
        return softmax(_SHARPNESS * (margins.astype(np.float64) + deep_weight * deep_scores))

    def in_scope(
        self, margins: np.ndarray, message: Message, subtokens: Sequence[Subtoken], entities: Iterable[Entity]
    ) -> float:
        """The chance that the text has any of the labels."""
        named = {at for entity in entities for at in range(entity["start"], entity["end"])}
        new = self._new(message, subtokens)
        new_share = sum(_NEW_IN_ENTITY if subtoken.start in named else 1 for subtoken in new) / len(subtokens)
        excess = (
            float(margins.max()) - self._doubtful_margin(len(margins)) - _MARGIN_FOR_NEW_WORDS * new_share
        )
        strangeness = sum(self._strangeness(word(subtoken)) for subtoken in new) / len(subtokens)
        return (1 + math.tanh(_STEEPNESS * excess / 2)) / 2 * _discount(message, strangeness)

    def familiarity(self, message: Message, subtokens: Sequence[Subtoken]) -> float:
        """The same chance where there are no margins, so that every new word must count."""
        doubts = ((1 + self._strangeness(word(subtoken))) / 2 for subtoken in self._new(message, subtokens))
        return _discount(message, sum(doubts) / len(subtokens))

    def _new(self, message: Message, subtokens: Sequence[Subtoken]) -> list[Subtoken]:
        """What a regex or a lookup table matches is as good as known."""
        matched = {token for token, names in enumerate(message.get(TOKEN_PATTERNS, ())) if names}
        return [own for own in subtokens if word(own) not in self.words and own.token not in matched]

    def _doubtful_margin(self, labels: int) -> float:
        """Margins grow with the examples of each label, and shrink with the number of rivals."""
        return min(-0.52 + 0.08 * math.log(self.examples / labels) - 0.07 * math.log(labels), 0.1)

    def _strangeness(self, new_word: str) -> float:
        """Low for a slip of the finger or a new form of a known word, high for gibberish."""
        trigrams = _trigrams(new_word)
        return sum(trigram not in self.trigrams for trigram in trigrams) / max(len(trigrams), 1)

    def to_json(self) -> dict[str, Any]:
        return {"examples": self.examples, "words": sorted(self.words), "trigrams": sorted(self.trigrams)}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        return cls(stored["examples"], frozenset(stored["words"]), frozenset(stored["trigrams"]))


def _discount(message: Message, strangeness: float) -> float:
    has_vectors = any(not own.is_sparse and own.sentence is not None for own in message.features)
    return 1 - (_SPELLING_COST_WITH_VECTORS if has_vectors else _SPELLING_COST) * strangeness**3


def _trigrams(text: str) -> list[str]:
    padded = f" {text} "
    return [padded[start : start + 3] for start in range(len(text))]
