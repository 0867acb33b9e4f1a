"""Counts of words, or of character n-grams."""

import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, cached_property, lru_cache
from itertools import chain
from typing import Any, ClassVar, Literal, Self

import numpy as np
import regex
from pydantic import Field, NonNegativeFloat, NonNegativeInt, model_validator

from onmtlite.errors import UserError
from onmtlite.nlu import kinds
from onmtlite.nlu.component import Arrays, Component, Json
from onmtlite.nlu.learning.features import LONG_WORD, FeatureIndex, add_features, counts
from onmtlite.nlu.message import Message
from onmtlite.nlu.pipeline_config import PipelineConfig
from onmtlite.nlu.training_data import TrainingData
from onmtlite.registry import nlu_components

_WORD = regex.compile(r"\w+")
_NUMBER = regex.compile(r"\b[0-9]+\b")
_ANY_NUMBER = "0"


@nlu_components.register("CountVectorsFeaturizer")
class CountVectorsFeaturizer(kinds.BatchComponent, kinds.SparseFeaturizer):
    class Options(kinds.SparseFeaturizer.Options):
        analyzer: Literal["word", "char", "char_wb"] = Field(
            "word", description="char_wb stays inside words."
        )
        min_ngram: int = Field(1, gt=0, description="The shortest n-gram.")
        max_ngram: int = Field(1, gt=0, description="The longest n-gram.")
        lowercase: bool = Field(True, description="Ignore case.")
        min_df: NonNegativeInt | NonNegativeFloat = Field(
            1, description="In fewest examples, or their share."
        )
        max_df: NonNegativeInt | NonNegativeFloat = Field(
            1.0, description="In most examples, or their share."
        )
        max_features: int | None = Field(None, gt=0, description="Keep only this many, the most frequent.")
        stop_words: Literal["english"] | list[str] | None = Field(None, description="Words to leave out.")
        strip_accents: Literal["ascii", "unicode"] | None = Field(None, description="Ignore accents.")
        OOV_token: str | None = Field(None, description="The word that stands for unseen ones.")
        OOV_words: list[str] | None = Field([], description="Words that training treats as unseen.")

        @model_validator(mode="after")
        def _are_consistent(self) -> Self:
            if self.min_ngram > self.max_ngram:
                raise ValueError(f"min_ngram is {self.min_ngram}, so max_ngram must be at least that")
            if self.OOV_words and not self.OOV_token:
                raise ValueError("OOV_words needs an OOV_token to replace them with")
            return self

        def idle(self) -> set[str]:
            return set() if self.analyzer == "word" else {"stop_words", "OOV_token", "OOV_words"}

        @property
        def spans_words(self) -> bool:
            return self.analyzer == "char" or (self.analyzer == "word" and self.max_ngram > 1)

        @property
        def replaces_unseen(self) -> bool:
            return bool(self.OOV_token) and self.analyzer == "word"

    ignored_parameters: ClassVar = (
        "use_shared_vocab",
        "use_lemma",
        "additional_vocabulary_size",
        "token_pattern",
    )

    _known_words: frozenset[str] = frozenset()  # kept only if there is an OOV_token

    @classmethod
    def required_components(cls) -> list[type[Component]]:
        return [kinds.WordTokenizer]

    def train(self, training_data: TrainingData, config: PipelineConfig, **context: Any) -> None:
        options, examples = self.options, training_data.training_examples
        self._stop_words = _stop_words(options.stop_words)
        sentences = [[self._normalised(token.text) for token in example.tokens] for example in examples]
        if options.replaces_unseen:
            seen = set(chain(*sentences, self.previous._known_words if self.previous else ()))
            self._known_words = frozenset(seen - set(map(self._normalised, options.OOV_words or ())))
            sentences = [self._words(example) for example in examples]
        known: FeatureIndex = self.previous._columns if self.previous else FeatureIndex()
        self._columns: FeatureIndex = known.extended(self._vocabulary(sentences))
        if examples and not self._columns:
            raise UserError(f"{self.name} keeps no feature; loosen min_df, max_df, min_ngram or stop_words.")
        self._add_features(examples, sentences)

    def _vocabulary(self, sentences: Sequence[list[str]]) -> list[str]:
        """The most frequent first."""
        of_word = cache(lambda word: list(self._ngrams([word])))
        seen, found = FeatureIndex().learn(
            self._ngrams(words) if self.options.spans_words else chain.from_iterable(map(of_word, words))
            for words in sentences
        )
        documents, totals = np.bincount(found.indices), np.bincount(found.indices, found.data)
        fewest, most = (
            bound * len(sentences) if isinstance(bound, float) else bound
            for bound in (self.options.min_df, self.options.max_df)
        )
        names, order = seen.names, np.argsort(-totals, kind="stable")
        kept = order[(fewest <= documents[order]) & (documents[order] <= most)]
        return [names[column] for column in kept[: self.options.max_features]]

    def process_together(self, messages: Sequence[Message]) -> None:
        self._add_features(messages, list(map(self._words, messages)))

    def _add_features(self, messages: Sequence[Message], sentences: Sequence[list[str]]) -> None:
        by_word = [
            [(self._cached if len(word) < LONG_WORD else self._columns_of)(word) for word in words]
            for words in sentences
        ]
        if self.options.spans_words:
            wholes = [self._columns.find(self._ngrams(words)) for words in sentences]
        else:
            wholes = [list(chain.from_iterable(rows)) for rows in by_word]
        width = len(self._columns)
        add_features(messages, self.alias, counts(list(chain(*by_word)), width), counts(wholes, width))

    def _columns_of(self, word: str) -> list[int]:
        return sorted(self._columns.find(self._ngrams([word])))  # once, and not in every matrix

    @cached_property
    def _cached(self) -> Callable[[str], list[int]]:
        return lru_cache(maxsize=1 << 14)(self._columns_of)

    def _words(self, message: Message) -> list[str]:
        words = [self._normalised(token.text) for token in message.tokens]
        if not self.options.replaces_unseen:
            return words
        unseen = self._normalised(self.options.OOV_token)
        return [word if word in self._known_words else unseen for word in words]

    def _normalised(self, word: str) -> str:
        if self.options.strip_accents and not word.isascii():
            word = "".join(
                own for own in unicodedata.normalize("NFKD", word) if not unicodedata.combining(own)
            )
            word = word.encode("ascii", "ignore").decode() if self.options.strip_accents == "ascii" else word
        word = word if word.isalpha() else _NUMBER.sub(_ANY_NUMBER, word)
        return word.lower() if self.options.lowercase else word

    def _ngrams(self, words: list[str]) -> Iterable[str]:
        if self.options.analyzer == "word":
            kept = [word for word in _WORD.findall(" ".join(words)) if word not in self._stop_words]
            return map(" ".join, self._runs(kept))
        if self.options.analyzer == "char":
            return self._runs(" ".join(words))
        return chain.from_iterable(self._runs(f" {word} ") for word in words if word.strip())

    def _runs(self, items: Any) -> Iterator[Any]:
        sizes = range(self.options.min_ngram, min(self.options.max_ngram, len(items)) + 1)
        return (items[start : start + size] for size in sizes for start in range(len(items) - size + 1))

    def state(self) -> tuple[Json, Arrays]:
        words = {"known_words": sorted(self._known_words), "stop_words": sorted(self._stop_words)}
        return {"columns": self._columns.names, **words}, {}

    def restore(self, state: Json, arrays: Arrays) -> None:
        self._columns = FeatureIndex(state["columns"])
        self._known_words, self._stop_words = frozenset(state["known_words"]), frozenset(state["stop_words"])


def _stop_words(given: str | list[str] | None) -> frozenset[str]:
    if given == "english":
        from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

        return frozenset(ENGLISH_STOP_WORDS)
    return frozenset(given or ())
