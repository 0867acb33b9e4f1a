"""The kinds of component, which `required_components` names, and how they write their results."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from pydantic import Field

from onmtlite import options
from onmtlite.nlu.component import Component
from onmtlite.nlu.message import Entity, Message


class BatchComponent(Component):
    """Implements `process_together`. A subclass that overrides `process` still sees every message."""

    def process_together(self, messages: Sequence[Message]) -> None:
        raise NotImplementedError

    def process(self, message: Message, **context: Any) -> None:
        self.process_together([message])

    def process_batch(self, messages: Sequence[Message], **context: Any) -> None:
        if type(self).process is not BatchComponent.process:
            super().process_batch(messages, **context)
        elif messages:
            self.process_together(messages)


class WordTokenizer(Component):
    """Sets `text_tokens`. A pipeline has at most one."""


Tokenizer = WordTokenizer  # its name in Rasa, which users' components subclass


class Featurizer(Component):
    """Appends one `Features` to `message.features`, with its alias as the origin."""

    class Options(Component.Options):
        alias: str | None = Field(None, description="Its name in a later component's `featurizers`.")

    @property
    def alias(self) -> str:
        return self.options.alias or self.name


class SparseFeaturizer(Featurizer):
    """Gives CSR matrices."""


class DenseFeaturizer(Featurizer):
    """Gives NumPy arrays."""


class IntentClassifier(Component):
    """Sets `intent` and usually `intent_ranking`, with `add_to_output=True`."""


class EntityExtractor(Component):
    """Extends `entities`; each has the component's name as `extractor`. The interpreter removes repeats."""


class TaggingOptions(options.Options):
    BILOU_flag: bool = Field(True, description="Also tag an entity's last word, and entities of one word.")
    split_entities_by_comma: bool | dict[str, bool] = Field(
        True, description="End an entity at a comma between its words; for all types, or for each."
    )


def add_entities(message: Message, entities: Iterable[Entity], extractor: str) -> None:
    found = [entity | {"extractor": extractor} for entity in entities]
    message.set("entities", [*(message.get("entities") or ()), *found], add_to_output=True)


def ranked(
    labels: Sequence[str], confidences: np.ndarray, length: int, renormalize: bool = False
) -> list[list[tuple[str, float]]]:
    """For each row of `confidences`, the best `length` labels, or for 0 all."""
    orders = np.argsort(-confidences, kind="stable")[:, : length or None]
    best = np.take_along_axis(confidences, orders, axis=1)
    if renormalize:
        best = best / best.sum(axis=1, keepdims=True)
    return [
        list(zip(map(labels.__getitem__, order), own, strict=True))
        for order, own in zip(orders.tolist(), best.tolist(), strict=True)
    ]


def set_intent(message: Message, ranking: Sequence[tuple[str, float]]) -> None:
    intents = [{"name": name, "confidence": confidence} for name, confidence in ranking]
    if intents:
        message.set("intent", dict(intents[0]), add_to_output=True)
    if intents or message.get("intent_ranking") is None:
        message.set("intent_ranking", intents, add_to_output=True)
