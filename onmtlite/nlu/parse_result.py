"""A processed message as the JSON that Rasa answers with."""

from collections.abc import Iterable, Mapping
from copy import deepcopy
from typing import Any

from onmtlite.nlu.message import Entity, Message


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
