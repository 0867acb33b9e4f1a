"""Features of a token's spelling and of its neighbours'."""

import logging
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, lru_cache
from itertools import chain
from typing import Any

from pydantic import Field, field_validator

from onmtlite.errors import suggestion
from onmtlite.nlu import kinds
from onmtlite.nlu.component import Arrays, Component, Json
from onmtlite.nlu.learning.features import LONG_WORD, FeatureIndex, add_features, counts
from onmtlite.nlu.message import Message
from onmtlite.nlu.pipeline_config import PipelineConfig
from onmtlite.nlu.training_data import TrainingData
from onmtlite.registry import nlu_components

logger = logging.getLogger(__name__)

SPELLINGS: dict[str, Callable[[str], object]] = {
    "low": str.islower,
    "upper": str.isupper,
    "title": str.istitle,
    "digit": str.isdigit,
    "prefix2": lambda word: word[:2],
    "prefix5": lambda word: word[:5],
    "suffix1": lambda word: word[-1:],
    "suffix2": lambda word: word[-2:],
    "suffix3": lambda word: word[-3:],
    "suffix5": lambda word: word[-5:],
}
PARTS_OF_SPEECH = ("pos", "pos2")  # accepted, but no tokenizer here gives them
_OLD_NAMES = {"word2": "suffix2", "word3": "suffix3"}

Window = list[list[str]]
PlacedWord = tuple[str, bool, bool]  # with whether it is the first, and the last


def checked_window(window: Window, others: Sequence[str]) -> Window:
    window = [[_OLD_NAMES.get(name, name) for name in names] for names in window]
    choices = [*SPELLINGS, *PARTS_OF_SPEECH, *others]
    for name in (name for names in window for name in names if name not in choices):
        raise ValueError(f"{name} is none of {', '.join(choices)}.{suggestion(name, choices)}".rstrip("."))
    return window


def around(window: Window, centre: int, length: int) -> Iterator[tuple[int, int, list[str]]]:
    """The offset, place and feature names of each position of the window that lies in the sentence."""
    for offset, names in enumerate(window, -(len(window) // 2)):
        if 0 <= centre + offset < length:
            yield offset, centre + offset, names


def warn_of_parts_of_speech(component: Component) -> None:
    if used := [name for name in PARTS_OF_SPEECH if any(name in own for own in component.options.features)]:
        logger.warning("%s: %s would need spaCy, and has no effect.", component.name, " and ".join(used))


@nlu_components.register("LexicalSyntacticFeaturizer")
class LexicalSyntacticFeaturizer(kinds.BatchComponent, kinds.SparseFeaturizer):
    class Options(kinds.SparseFeaturizer.Options):
        features: Window = Field(
            [
                ["low", "title", "upper"],
                ["BOS", "EOS", "low", "upper", "title", "digit"],
                ["low", "title", "upper"],
            ],
            description="What to note at each position of a window around the token.",
        )

        @field_validator("features")
        @classmethod
        def _are_known(cls, window: Window) -> Window:
            return checked_window(window, ("BOS", "EOS"))

    @classmethod
    def required_components(cls) -> list[type[Component]]:
        return [kinds.WordTokenizer]

    def train(self, training_data: TrainingData, config: PipelineConfig, **context: Any) -> None:
        warn_of_parts_of_speech(self)
        examples = training_data.training_examples
        known: FeatureIndex = self.previous._columns if self.previous else FeatureIndex()
        words = dict.fromkeys(chain.from_iterable(map(_placed_words, examples)))
        self._columns: FeatureIndex = known.extended(
            chain(*(row for word in words for row in self._names(word)))
        )
        self.process_batch(examples)

    def process_together(self, messages: Sequence[Message]) -> None:
        rows: list[list[int]] = []
        size = len(self.options.features)
        nothing: list[list[list[int]]] = [[[]] * size] * (size // 2)  # beyond the sentence's edges
        for words in map(_placed_words, messages):
            own = [(self._cached if len(word[0]) < LONG_WORD else self._columns_of)(word) for word in words]
            padded = [*nothing, *own, *nothing]
            joined: list[list[int]] = [[] for _ in words]
            for position in range(size):
                for row, columns in zip(joined, padded[position:], strict=False):
                    row += columns[position]
            rows += joined
        add_features(messages, self.alias, counts(rows, len(self._columns)))

    def _names(self, word: PlacedWord) -> Iterator[list[str]]:
        """The features that the word gives from each position of the window."""
        text, edges = word[0], {"BOS": word[1], "EOS": word[2]}
        for offset, names in enumerate(self.options.features, -(len(self.options.features) // 2)):
            values = (SPELLINGS[name](text) if name in SPELLINGS else edges.get(name) for name in names)
            yield [f"{offset} {name} {value}" for name, value in zip(names, values, strict=True) if value]

    def _columns_of(self, word: PlacedWord) -> list[list[int]]:
        return list(map(self._columns.find, self._names(word)))

    @cached_property
    def _cached(self) -> Callable[[PlacedWord], list[list[int]]]:
        return lru_cache(maxsize=1 << 14)(self._columns_of)

    def state(self) -> tuple[Json, Arrays]:
        return {"columns": self._columns.names}, {}

    def restore(self, state: Json, arrays: Arrays) -> None:
        self._columns = FeatureIndex(state["columns"])


def _placed_words(message: Message) -> list[PlacedWord]:
    last = len(message.tokens) - 1
    return [(token.text, place == 0, place == last) for place, token in enumerate(message.tokens)]
