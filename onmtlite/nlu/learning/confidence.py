"""From the two halves' scores to confidences. The constants were fitted on held-out training data."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, Self

import numpy as np

from onmtlite.nlu.learning.neighbours import Neighbours
from onmtlite.nlu.learning.numerics import softmax
from onmtlite.nlu.learning.subtokens import Subtoken, word
from onmtlite.nlu.message import TOKEN_PATTERNS, Entity, Message

_SHARPNESS = 4.0
_STEEPNESS = 10.0
_MARGIN_FOR_NEW_WORDS = 0.3  # a text of nothing but new words needs this much more
_MARGIN_FOR_NEARNESS, _LENIENCE = 2.0, 0.05  # what being nearer to the examples than usual is worth
_MARGIN_FOR_VECTORS, _LENIENCE_FOR_VECTORS = 3.0, 0.15  # the same, by pretrained vectors
_NEW_IN_ENTITY = 0.4  # what such a word counts for inside an entity, where it is to be expected
_SPELLING_COST = 0.99  # the share of its confidence that a text of nothing but new spellings loses
_SPELLING_COST_WITH_VECTORS = 0.5  # pretrained ones may know the words that the data lacks


@dataclass(frozen=True)
class ConfidenceModel:
    """Knows how much training there was, and which words and spellings it saw."""

    examples: int
    words: frozenset[str]
    trigrams: frozenset[str]
    deep_weight: float  # what the network's scores count for beside the margins

    @classmethod
    def of(cls, sentences: Sequence[Iterable[Subtoken]]) -> Self:
        words = frozenset(map(word, chain.from_iterable(sentences)))
        trigrams = frozenset(chain.from_iterable(map(_trigrams, words)))
        return cls(len(sentences), words, trigrams, min(0.0075 * math.sqrt(len(sentences)), 0.3))

    def probabilities(self, margins: np.ndarray, deep_scores: np.ndarray) -> np.ndarray:
        """Given that the text has one of the labels."""
        return softmax(_SHARPNESS * (margins.astype(np.float64) + self.deep_weight * deep_scores))

    def in_scope(
        self,
        margins: np.ndarray,
        messages: Sequence[Message],
        sentences: Sequence[Sequence[Subtoken]],
        entities: Sequence[Iterable[Entity]],
        neighbours: Neighbours | None,
        vector_excess: np.ndarray | None,
    ) -> np.ndarray:
        """For each message, the chance that it has any of the labels."""
        excess = margins.max(axis=1).astype(np.float64) - self._doubtful_margin(margins.shape[1])
        weights, discounts = list(map(novelty_weights, messages, sentences, entities)), []
        for number, (message, subtokens, own) in enumerate(zip(messages, sentences, weights, strict=True)):
            new = [(text, weight) for text, weight in own if weight and text not in self.words]
            excess[number] -= _MARGIN_FOR_NEW_WORDS * sum(weight for _, weight in new) / len(subtokens)
            discounts.append(
                _discount(message, sum(self._strangeness(text) for text, _ in new) / len(subtokens))
            )
        if neighbours:
            excess += _MARGIN_FOR_NEARNESS * neighbours.excess(list(map(dict, weights))) + _LENIENCE
        if vector_excess is not None:
            excess += _MARGIN_FOR_VECTORS * vector_excess + _LENIENCE_FOR_VECTORS
        return (1 + np.tanh(_STEEPNESS * excess / 2)) / 2 * discounts

    def familiarity(self, message: Message, subtokens: Sequence[Subtoken]) -> float:
        """The same chance where there are no margins, so that every new word must count."""
        new = (
            text for text, weight in novelty_weights(message, subtokens) if weight and text not in self.words
        )
        return _discount(message, sum((1 + self._strangeness(text)) / 2 for text in new) / len(subtokens))

    def _doubtful_margin(self, labels: int) -> float:
        """Margins grow with the examples of each label, and shrink with the number of rivals."""
        return min(-0.52 + 0.08 * math.log(self.examples / labels) - 0.07 * math.log(labels), 0.1)

    def _strangeness(self, new_word: str) -> float:
        """Low for a slip of the finger or a new form of a known word, high for gibberish."""
        trigrams = _trigrams(new_word)
        return sum(trigram not in self.trigrams for trigram in trigrams) / max(len(trigrams), 1)

    def to_json(self) -> dict[str, Any]:
        return vars(self) | {"words": sorted(self.words), "trigrams": sorted(self.trigrams)}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        deep_weight = stored.get("deep_weight", min(0.006 * math.sqrt(stored["examples"]), 0.3))  # as it was
        return cls(stored["examples"], frozenset(stored["words"]), frozenset(stored["trigrams"]), deep_weight)


def novelty_weights(
    message: Message, subtokens: Sequence[Subtoken], entities: Iterable[Entity] = ()
) -> list[tuple[str, float]]:
    """Each word, with what it counts for if it is new. What a regex or lookup matches is as good as known."""
    named = {at for entity in entities for at in range(entity["start"], entity["end"])}
    matched = {token for token, names in enumerate(message.get(TOKEN_PATTERNS, ())) if names}
    return [
        (word(own), 0 if own.token in matched else _NEW_IN_ENTITY if own.start in named else 1)
        for own in subtokens
    ]


def has_vectors(message: Message) -> bool:
    return any(not own.is_sparse and own.sentence is not None for own in message.features)


def _discount(message: Message, strangeness: float) -> float:
    return 1 - (_SPELLING_COST_WITH_VECTORS if has_vectors(message) else _SPELLING_COST) * strangeness**3


def _trigrams(text: str) -> list[str]:
    padded = f" {text} "
    return [padded[start : start + 3] for start in range(len(text))]
