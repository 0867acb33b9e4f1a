"""Checks what the readers of all formats find, and merges it into one `TrainingData`."""

import json
import logging
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from onmtlite.errors import BadLine, UserError
from onmtlite.nlu.formats import annotations
from onmtlite.nlu.formats.text import read_text
from onmtlite.nlu.message import Entity, Message
from onmtlite.nlu.training_data import TrainingData

logger = logging.getLogger(__name__)

KINDS = ("intent", "synonym", "regex", "lookup")
_SURROGATE = re.compile("[\ud800-\udfff]")  # JSON's escapes can spell half a character


class Collector:
    """A `place` is `file:line`. Exact repeats are dropped."""

    def __init__(
        self,
        *,
        strict: bool = False,
        opens_files: bool = True,
        quiet: bool = False,
        encoding: str | None = None,
    ) -> None:
        self._strict, self._opens_files, self._quiet, self._encoding = strict, opens_files, quiet, encoding
        self.lookup_files: set[Path] = set()
        self._examples: dict[str, Message] = {}
        self._synonyms: dict[str, str] = {}
        self._inline: dict[tuple[str, str], str] = {}  # by entity type and text
        self._regexes: dict[tuple[str, str], None] = {}
        self._lookups: dict[str, dict[str, None]] = {}
        self._responses: dict[str, list[dict[str, Any]]] = {}

    def data(self) -> TrainingData:
        inline = {text: value for (_, text), value in self._inline.items()}
        return TrainingData(
            list(self._examples.values()),
            inline | self._synonyms,
            [{"name": name, "pattern": pattern} for name, pattern in self._regexes],
            [{"name": name, "elements": list(entries)} for name, entries in self._lookups.items() if entries],
            self._responses,
            inline.keys() - self._synonyms.keys(),
        )

    def warn(self, place: str, problem: str) -> None:
        if not self._quiet:
            logger.warning("%s: %s", place, problem)

    def slip(self, place: str, problem: str, outcome: str = "The example is left out.") -> None:
        """A mistake that Rasa trains past. It must not stop a project's training here either."""
        if self._strict:
            raise UserError(f"{place}: {problem}")
        self.warn(place, f"{problem} {outcome}")

    def add_item(self, place: str, kind: str, name: str, item: str, metadata: Any = None) -> None:
        """One line of a block in YAML or Markdown."""
        if kind == "lookup":
            self._lookups.setdefault(name, {})[item] = None
        elif kind == "synonym":
            self.add_synonym(place, item, name)
        elif kind == "regex":
            self.add_regex(place, name, item)
        else:
            try:
                text, entities = annotations.parse(item)
            except BadLine as problem:
                self.slip(place, str(problem))
                return
            if excerpt := annotations.near_miss(text):
                self.warn(place, f"`{excerpt}` is read as plain text; an annotation is [text](entity).")
            self.add_example(place, text, name, entities, metadata)

    def add_example(
        self, place: str, text: str, intent: str | None, entities: Iterable[Entity], metadata: Any = None
    ) -> None:
        if not text.strip():
            self.warn(place, "the example has no text, and is skipped.")
            return
        data: dict[str, Any] = {"text": text.strip(), **(_intent(place, intent) if intent else {})}
        try:
            checked = [self._entity(place, text, entity) for entity in entities]
        except BadLine as problem:
            self.slip(place, str(problem))
            return
        if checked:
            data["entities"] = sorted(checked, key=lambda entity: (entity["start"], entity["end"]))
        if metadata:
            data["metadata"] = metadata
        key = _whole(place, json.dumps(data, ensure_ascii=False, sort_keys=True))
        self._examples.setdefault(key, Message(data, place=place))
        for entity in checked:
            covered, value = data["text"][entity["start"] : entity["end"]], entity["value"]
            if isinstance(value, str) and value.strip() not in (covered, ""):
                self._remember(place, self._inline, (entity["entity"], covered), covered, value.strip())

    def add_synonym(self, place: str, text: str, value: str) -> None:
        self._remember(place, self._synonyms, _whole(place, text), text, _whole(place, value))

    def _remember(self, place: str, synonyms: dict[Any, str], key: Any, text: str, value: str) -> None:
        if (earlier := synonyms.get(key, value)) != value:
            self.warn(place, f"{text} now stands for {value}, and no longer for {earlier}.")
        synonyms[key] = value

    def add_regex(self, place: str, name: str, pattern: str) -> None:
        try:
            re.compile(_whole(place, pattern))
        except (re.error, RecursionError, OverflowError) as error:
            raise UserError(f"{place}: the regex {pattern} does not compile: {error}.") from None
        self._regexes[_whole(place, name), pattern] = None

    def add_lookup(self, place: str, name: str, lines: Iterable[str]) -> None:
        entries = dict.fromkeys(filter(None, map(str.strip, lines)))
        _whole(place, "".join(entries))
        self._lookups.setdefault(_whole(place, name), {}).update(entries)

    def add_lookup_file(self, place: str, name: str, path: str) -> None:
        """The path starts at the working folder, as in Rasa, or else beside the data file."""
        if not self._opens_files:
            raise UserError(f"{place}: this data may not name a file ({path}); list the entries instead.")
        choices = (Path(path), Path(place.rpartition(":")[0]).parent / path)
        found = next((choice for choice in choices if choice.is_file()), None)
        if not found:
            raise UserError(f"{place}: there is no lookup file {path}. An entry would need `- ` before it.")
        self.lookup_files.add(found.resolve())
        self.add_lookup(place, name, read_text(str(found), self._encoding).split("\n"))

    def add_responses(self, responses: Mapping[str, list[dict[str, Any]]]) -> None:
        self._responses |= responses

    def _entity(self, place: str, text: str, given: Entity) -> Entity:
        """Offsets become those of the trimmed text, and leave out white space at the span's edges."""
        start, end = given["start"], given["end"]
        if not 0 <= start < end <= len(text) or not text[start:end].strip():
            raise BadLine(f"the entity from {start} to {end} covers none of the text, or too much.")
        span = text[start:end]
        covered = span.strip()
        start += len(span) - len(span.lstrip()) - (len(text) - len(text.lstrip()))
        value = covered if given.get("value") in (None, "", span) else given["value"]
        if isinstance(value, list | dict):
            raise BadLine(f"the value of {covered} must be text or a number.")
        entity = {"start": start, "end": start + len(covered), "value": value}
        for key in ("entity", "role", "group"):
            if key == "entity" or given.get(key) not in (None, ""):
                entity[key] = self._label(place, key, given.get(key))
        return entity

    def _label(self, place: str, key: str, label: Any) -> str:
        if type(label) not in (str, int) or not (name := str(label).strip()):
            raise BadLine(f"an annotation's {key} must be a name.")
        if name != str(label):
            self.warn(place, f'the {key} "{label}" is read as "{name}".')
        return name


def _intent(place: str, name: str) -> dict[str, str]:
    parts = name.split("/")
    if len(parts) > 2 or not all(parts):
        raise UserError(f"{place}: the intent {name} may hold one /, between a retrieval intent and its key.")
    return {"intent": parts[0], **({"intent_response_key": name} if parts[1:] else {})}


def _whole(place: str, text: str) -> str:
    if half := _SURROGATE.search(text):
        raise UserError(f"{place}: \\u{ord(half[0]):x} is only half of a character.")
    return text
