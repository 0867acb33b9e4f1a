"""Features of a token's spelling and of its neighbours'."""

import logging
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from pydantic import Field, field_validator

from onmtlite.errors import suggestion
from onmtlite.nlu import kinds
from onmtlite.nlu.component import Arrays, Component, Json
from onmtlite.nlu.learning.features import FeatureIndex
from onmtlite.nlu.message import Features, Message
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
class LexicalSyntacticFeaturizer(kinds.SparseFeaturizer):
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
        names = (name for example in examples for row in self._describe(example) for name in row)
        self._columns: FeatureIndex = known.extended(names)
        self.process_batch(examples)

    def process(self, message: Message, **context: Any) -> None:
        message.features.append(Features(self.alias, self._columns.count(self._describe(message))))

    def _describe(self, message: Message) -> Iterator[list[str]]:
        words = [token.text for token in message.tokens]
        for centre in range(len(words)):
            row = []
            for offset, place, names in around(self.options.features, centre, len(words)):
                edges = {"BOS": place == 0, "EOS": place == len(words) - 1}
                for name in names:
                    if value := SPELLINGS[name](words[place]) if name in SPELLINGS else edges.get(name):
                        row.append(f"{offset} {name} {value}")
            yield row

    def state(self) -> tuple[Json, Arrays]:
        return {"columns": self._columns.names}, {}

    def restore(self, state: Json, arrays: Arrays) -> None:
        self._columns = FeatureIndex(state["columns"])
