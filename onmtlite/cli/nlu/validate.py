"""`onmtlite nlu validate`."""

import logging
import sys
from collections.abc import Iterator
from logging.handlers import BufferingHandler

from pydantic import Field

from onmtlite.cli.nlu.shared import DATA_ALIASES, DomainFlags, StrictDataFlags
from onmtlite.errors import UserError
from onmtlite.nlu import Message, TrainingData
from onmtlite.nlu.formats.domain import Domain, load_domain
from onmtlite.nlu.message import FALLBACK_INTENT

logger = logging.getLogger(__name__)

ALIASES = {"d": "domain", **DATA_ALIASES}
_IN_EVERY_DOMAIN = {"restart", "back", "out_of_scope", "session_start", FALLBACK_INTENT}


class NluValidateFlags(DomainFlags, StrictDataFlags):
    """Validation."""

    fail_on_warnings: bool = Field(False, description="Exit with 1 after warnings too.")


OPTIONS = NluValidateFlags


def run(flags: NluValidateFlags) -> None:
    library, warnings = logging.getLogger("onmtlite"), BufferingHandler(sys.maxsize)
    warnings.setLevel(logging.WARNING)
    library.addHandler(warnings)
    try:
        errors = _errors(flags)
    finally:
        library.removeHandler(warnings)
    for error in errors:
        logger.error("%s", error)
    tally = f"Errors: {len(errors)}. Warnings: {len(warnings.buffer)}."
    if errors or (flags.fail_on_warnings and warnings.buffer):
        raise UserError(f"The data is not valid. {tally}")
    logger.info("The data is valid. %s", tally)


def _errors(flags: NluValidateFlags) -> list[str]:
    data = flags.data()
    errors = list(_conflicts(data))
    if path := flags.domain_path():
        domain = load_domain(path)
        data = domain.added_to(data)
        errors += _undeclared(data, domain)
        _warn_of_unused(data, domain)
    data.print_stats()
    data.validate()
    return errors


def _conflicts(data: TrainingData) -> Iterator[str]:
    """Texts that stand under two intents."""
    first: dict[str, Message] = {}
    for example in data.intent_examples:
        earlier = first.setdefault(example.text, example)
        if earlier.full_intent != example.full_intent:
            yield (
                f"{example.place}: `{example.text}` is under {example.full_intent}, "
                f"but also under {earlier.full_intent} at {earlier.place}."
            )


def _undeclared(data: TrainingData, domain: Domain) -> Iterator[str]:
    """Intents that the domain lacks."""
    places = {example.get("intent"): example.place for example in reversed(data.intent_examples)}
    for intent in sorted(places.keys() - domain.intents.keys() - _IN_EVERY_DOMAIN):
        yield f"{places[intent]}: the intent {intent} is not in the domain."


def _warn_of_unused(data: TrainingData, domain: Domain) -> None:
    """Only a warning, as buttons can send such an intent."""
    for intent in sorted(domain.intents.keys() - data.intents.keys() - _IN_EVERY_DOMAIN):
        logger.warning("%s: the intent %s has no examples.", domain.intents[intent], intent)
