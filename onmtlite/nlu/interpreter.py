"""Parsing texts with a trained pipeline, into the JSON that Rasa answers with."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from copy import deepcopy
from typing import Any, Self

from onmtlite.errors import UserError
from onmtlite.nlu.component import Component
from onmtlite.nlu.formats import json_tree
from onmtlite.nlu.formats.reading import PathLike
from onmtlite.nlu.message import MAX_MESSAGE_LENGTH, Entity, Message, check_length
from onmtlite.nlu.normalization import composed, respell
from onmtlite.nlu.store.locations import find_model
from onmtlite.nlu.store.model_file import StoredModel

BATCH_SIZE = 256
BATCH_CHARACTERS = 2 * MAX_MESSAGE_LENGTH

_PAYLOAD = re.compile(
    r"\s*+/(?P<intent>[^\s{@/]++)(?P<key>/[^\s{@/]++)?(@(?P<confidence>[0-9]*\.?[0-9]++))?"
    r"\s*+(?P<entities>\{.*\})?\s*+",
    re.DOTALL,
)


class Interpreter:
    """Parsing changes nothing in it, so threads can share one."""

    def __init__(
        self,
        pipeline: Sequence[Component],
        context: Mapping[str, Any],
        model_id: str,
        path: str | None = None,
    ) -> None:
        self.pipeline = tuple(pipeline)
        self.context = dict(context)
        self.model_id = model_id  # the fingerprint of all that it was trained from
        self.path = path  # of the file, if it was loaded from one

    @classmethod
    def load(cls, path: PathLike, allow: Collection[str] = (), storage: str | None = None) -> Self:
        """From a file, or the newest model in a folder; either may be in `storage`.

        A model with users' own components loads only if `allow` has their modules or packages.
        """
        model = StoredModel.open(find_model(path, storage))
        pipeline = model.components([allow] if isinstance(allow, str) else allow)
        context: dict[str, Any] = {"responses": model.responses}
        for component in pipeline:
            context |= component.provide_context() or {}
        return cls(pipeline, context, model.fingerprint.model_id, model.path)

    def parse(self, text: str, time: Any = None, only_output_properties: bool = True) -> dict[str, Any]:
        """`time`, a datetime or milliseconds since 1970, is what Duckling takes as now."""
        return result_of(next(self.process([text], time)), only_output_properties)

    def parse_many(self, texts: Iterable[str]) -> Iterator[dict[str, Any]]:
        """The same results but for rounding, and faster, as components work on batches."""
        return map(result_of, self.process(texts))

    def process(self, texts: Iterable[str], time: Any = None) -> Iterator[Message]:
        """The messages as the last component leaves them."""
        for given in _batches(texts):
            batch = [blank_message(composed(text), time) for text in given]
            if worded := [message for message in batch if message.text.strip() and not read_payload(message)]:
                for component in self.pipeline:
                    component.process_batch(worded, **self.context)
                for message in worded:
                    update_responses(message, self.context.get("responses", {}))
            for message, text in zip(batch, given, strict=True):
                respell(message, text)
            yield from batch


def _batches(texts: Iterable[str]) -> Iterator[list[str]]:
    batch, characters = list[str](), 0
    for text in texts:
        check_length(text)
        batch.append(text)
        characters += len(text)
        if len(batch) == BATCH_SIZE or characters >= BATCH_CHARACTERS:
            yield batch
            batch, characters = [], 0
    if batch:
        yield batch


def read_payload(message: Message) -> bool:
    """Set the intent and the entities, if the whole text is what a button sends, such as `/book@0.8`."""
    if not (found := _PAYLOAD.fullmatch(message.text)):
        return False
    try:
        values = json_tree.parse(found["entities"] or "{}", "payload")
    except UserError:
        return False
    intent = {"name": found["intent"], "confidence": min(1.0, float(found["confidence"] or 1))}
    full_name = {"full_retrieval_intent_name": found["intent"] + found["key"]} if found["key"] else {}
    start, end = found.span("entities")
    entities = [
        {"entity": name, "start": start, "end": end, "value": value, "extractor": "RegexMessageHandler"}
        for name, given in values.items()
        for value in (given if isinstance(given, list) else [given])
    ]
    message.set("intent", intent | full_name)
    message.set("entities", entities)
    message.set("intent_ranking", [intent], add_to_output=True)
    message.set("is_payload", True)
    return True


def blank_message(text: str, time: Any = None) -> Message:
    data = {"text": text, "intent": {"name": None, "confidence": 0.0}, "entities": []}
    return Message(data, time=time, output_properties=data)


def update_responses(message: Message, responses: Mapping[str, Any]) -> None:
    """The model's responses may have been edited since its selectors were trained."""
    for selection in message.get("response_selector", {}).values():
        chosen = selection.get("response", {}) if isinstance(selection, dict) else {}
        if chosen.get("utter_action") in responses:
            chosen["responses"] = deepcopy(responses[chosen["utter_action"]])


def result_of(message: Message, only_output_properties: bool = True) -> dict[str, Any]:
    result = {
        key: value
        for key, value in message.data.items()
        if key in message.output_properties or key == "text_tokens" or not only_output_properties
    }
    if not message.get("is_payload"):  # whose values share one span
        result["entities"] = distinct(result["entities"])
    if "text_tokens" in result:
        result["text_tokens"] = [[token.start, token.end] for token in message.tokens]
    intent, selections = result["intent"]["name"], result.get("response_selector", {})
    if intent in selections.get("all_retrieval_intents", ()):
        key = selections[intent]["response"]["intent_response_key"] if intent in selections else None
        result["intent"] = result["intent"] | {"full_retrieval_intent_name": key}
    return result


def distinct(entities: Iterable[Entity]) -> list[Entity]:
    """One for each span, type, role and group: the earliest extractor's. In the order of the text."""
    first: dict[tuple[Any, ...], Entity] = {}
    for entity in entities:
        # A user's extractor may give values that have no place in the text.
        span = (entity["start"], entity.get("end")) if "start" in entity else repr(entity.get("value"))
        first.setdefault((span, entity["entity"], entity.get("role"), entity.get("group")), entity)
    return sorted(first.values(), key=lambda entity: entity.get("start") or 0)
