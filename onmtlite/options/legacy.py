"""Reading OpenNMT-py's flags that are no options here, by the tables of `legacy_tables`."""

import logging
from dataclasses import replace

from onmtlite.options.legacy_tables import (
    ALIASES,
    COMMAND_ALIASES,
    NO_EFFECT,
    OFF,
    REFUSED,
    STAGED,
    SWITCH_ALIASES,
    VALUE_ALIASES,
)
from onmtlite.options.schema import Entry

logger = logging.getLogger(__name__)


def modern_name(entry: Entry, command: str = "") -> str:
    is_switch = [word.lower() for word in entry.words] in ([], ["true"], ["false"])
    aliases = ALIASES | COMMAND_ALIASES.get(command, {}) | (SWITCH_ALIASES if is_switch else {})
    return aliases.get(entry.name, entry.name)


def without_dead_aliases(entries: list[Entry]) -> list[Entry]:
    """A file that has both spellings was last run by a release that read only the newer."""
    names = {entry.name for entry in entries}
    for name in sorted(name for name in names if ALIASES.get(name) in names):
        logger.info("%s has no effect beside %s.", name, ALIASES[name])
    return [entry for entry in entries if ALIASES.get(entry.name) not in names]


def modernize(entry: Entry, command: str) -> Entry:
    """The same entry under today's name and value."""
    name = modern_name(entry, command)
    modern = replace(entry, name=name, words=tuple(VALUE_ALIASES.get((name, w), w) for w in entry.words))
    if name == "transforms":
        modern = replace(modern, words=tuple(word for word in modern.words if word.lower() not in OFF))
    if modern != entry and len(entry.name) > 1 and name != "token":  # a secret stays out of the log
        logger.info("Reading -%s as -%s.", *(" ".join([e.name, *e.words]) for e in (entry, modern)))
    return modern


def stages(entry: Entry) -> list[Entry]:
    """A list of values for several stages, as the first and the later ones."""
    if entry.name not in STAGED or len(entry.words) < 2:
        return [entry]
    return [replace(entry, words=entry.words[:1]), Entry(f"later_{entry.name}", entry.words[1:], entry.where)]


def dismiss(entry: Entry) -> bool:
    """Note or refuse a flag of OpenNMT-py that is no option here. False if it is not one of those."""
    if entry.name in NO_EFFECT:
        logger.info("-%s has no effect here: %s.", entry.name, NO_EFFECT[entry.name])
        return True
    if entry.name not in REFUSED:
        return False
    reason, harmless = REFUSED[entry.name]
    is_bare_switch = not entry.words and not entry.where
    if is_bare_switch or any(_canonical(word) not in map(_canonical, harmless) for word in entry.words):
        raise entry.error(f"not supported; {reason}.")
    if entry.name == "precision" and entry.words == ("fp16",):
        logger.info("-precision has no effect here: %s.", NO_EFFECT["fp32"])
    return True


def _canonical(word: str) -> str | float:
    try:
        return float(word)
    except ValueError:
        return word.lower()
