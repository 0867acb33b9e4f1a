"""Components see text in Unicode NFC, however it was typed. Offsets stay those of the text as given."""

import unicodedata
from dataclasses import replace
from typing import Any

import regex

from onmtlite.nlu.message import Message, Token
from onmtlite.nlu.training_data import TrainingData

_LETTER_WITH_MARKS = regex.compile(r"\X")


def composed(value: Any) -> Any:
    return unicodedata.normalize("NFC", value) if isinstance(value, str) else value


def respell(message: Message, text: str) -> None:
    """Give the message its text in another normal form, and move its tokens and entities along."""
    if text == message.text:
        return
    places, done = list[int](), 0  # for each offset of the old text
    letters = (_LETTER_WITH_MARKS.findall(form) for form in (message.text, text))
    for old, new in zip(*letters, strict=False):
        places += (done + min(inner, len(new)) for inner in range(len(old)))
        done += len(new)
    places += [len(text)] * (len(message.text) + 1 - len(places))
    for entity in message.get("entities") or ():
        entity.update({edge: places[entity[edge]] for edge in ("start", "end") if entity.get(edge)})
    if message.tokens:
        spans = ((places[token.start], places[token.end]) for token in message.tokens)
        message.set("text_tokens", [Token(text[start:end], start, end) for start, end in spans])
    message.set("text", text)


def compose_data(data: TrainingData) -> TrainingData:
    """The examples are changed in place."""
    for example in data.training_examples:
        respell(example, composed(example.text))
        for entity in example.get("entities") or ():
            if "value" in entity:
                entity["value"] = composed(entity["value"])
    return replace(
        data,
        entity_synonyms={composed(text): composed(value) for text, value in data.entity_synonyms.items()},
        inline_synonyms=set(map(composed, data.inline_synonyms)),
        regex_features=[own | {"pattern": composed(own["pattern"])} for own in data.regex_features],
        lookup_tables=[
            own | {"elements": list(map(composed, own["elements"]))} for own in data.lookup_tables
        ],
    )
