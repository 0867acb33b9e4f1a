"""Where the data contradicts itself or the domain."""

import logging
from collections.abc import Iterator

from onmtlite.nlu.formats.domain import Domain
from onmtlite.nlu.message import FALLBACK_INTENT, Message
from onmtlite.nlu.training_data import TrainingData

logger = logging.getLogger(__name__)

_IN_EVERY_DOMAIN = {"restart", "back", "out_of_scope", "session_start", FALLBACK_INTENT}


def conflicts(data: TrainingData) -> Iterator[str]:
    """Texts that stand under two intents."""
    first: dict[str, Message] = {}
    for example in data.intent_examples:
        earlier = first.setdefault(example.text, example)
        if earlier.full_intent != example.full_intent:
            yield (
                f"{example.place}: `{example.text}` is under {example.full_intent}, "
                f"but also under {earlier.full_intent} at {earlier.place}."
            )


def undeclared(data: TrainingData, domain: Domain) -> Iterator[str]:
    """Intents that the domain lacks."""
    places = {example.get("intent"): example.place for example in reversed(data.intent_examples)}
    for intent in sorted(places.keys() - domain.intents.keys() - _IN_EVERY_DOMAIN):
        yield f"{places[intent]}: the intent {intent} is not in the domain."


def warn_of_unused(data: TrainingData, domain: Domain) -> None:
    """Only a warning, as buttons can send such an intent."""
    for intent in sorted(domain.intents.keys() - data.intents.keys() - _IN_EVERY_DOMAIN):
        logger.warning("%s: the intent %s has no examples.", domain.intents[intent], intent)
