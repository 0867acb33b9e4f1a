"""What buttons send in place of text: `/book`, `/book@0.8` or `/book{"city": "Oslo"}`."""

import re

from onmtlite.errors import UserError
from onmtlite.nlu.formats import json_tree
from onmtlite.nlu.message import Message

_PAYLOAD = re.compile(
    r"\s*+/(?P<intent>[^\s{@/]++)(?P<key>/[^\s{@/]++)?(@(?P<confidence>[0-9]*\.?[0-9]++))?"
    r"\s*+(?P<entities>\{.*\})?\s*+",
    re.DOTALL,
)


def read_payload(message: Message) -> bool:
    """Set the intent and the entities, if the whole text is a payload."""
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
