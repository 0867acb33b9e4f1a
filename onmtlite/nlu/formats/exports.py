"""What Dialogflow ES, LUIS and Wit export: one JSON file, or a folder or zip file of several."""

import re
import zipfile
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from onmtlite.errors import UserError
from onmtlite.nlu.formats import json_tree
from onmtlite.nlu.formats.collector import Collector
from onmtlite.nlu.formats.json_tree import JsonObject
from onmtlite.nlu.formats.text import PART_BYTES, decode, open_zip
from onmtlite.nlu.message import Entity
from onmtlite.nlu.pipeline_config import language_code

Entry = Path | zipfile.Path  # a file or a folder

OUT_OF_SCOPE = "out_of_scope"  # Wit marks such an example by giving it no intent
_MARKS = re.compile(r'"luis_schema_version"\s*:|\A\s*\{\s*"utterances"\s*:')


class _Export:
    """Examples, and entity types with their values and spellings. Those become lookups and synonyms."""

    def __init__(self, collector: Collector) -> None:
        self.collector = collector
        self._values: dict[str, dict[str, str]] = defaultdict(dict)  # by spelling in lower case, then type
        self._synonyms: list[tuple[str, str, str]] = []

    def add_value(self, place: str, kind: str, value: str, spellings: Iterable[str]) -> None:
        texts = [text for text in map(str.strip, (value, *spellings)) if text]
        self.collector.add_lookup(place, kind, texts)
        for text in texts:
            self._values[text.lower()][kind] = texts[0]
            self._synonyms.append((place, text, texts[0]))

    def add_regex(self, place: str, name: str, pattern: str) -> None:
        try:
            self.collector.add_regex(place, name, pattern)
        except UserError:  # their dialects have more than Python's
            self.collector.slip(place, f"the regex {pattern} is not one of Python's.", "It is left out.")

    def entity(self, text: str, start: int, end: int, kind: str, **labels: Any) -> Entity:
        """A spelling whose value depends on the entity's type gets it here, as a synonym has no type."""
        covered = text[start:end].strip().lower()
        value = self._values[covered].get(kind) if self._is_ambiguous(covered) else None
        return {"start": start, "end": end, "entity": kind, "value": value, **labels}

    def add_example(self, place: str, text: str, intent: str, entities: list[Entity]) -> None:
        self.collector.add_example(place, text, intent.strip().replace("/", "_"), entities)

    def add_synonyms(self) -> None:
        for place, text, value in self._synonyms:
            if text != value and not self._is_ambiguous(text):
                self.collector.add_synonym(place, text, value)

    def _is_ambiguous(self, text: str) -> bool:
        return len(set(self._values.get(text.lower(), {}).values())) > 1


def is_export_file(text: str) -> bool:
    return bool(_MARKS.search(text))


def read(text: str, file: str, collector: Collector) -> None:
    """LUIS's application, or Wit's utterances."""
    root, export = _object(json_tree.parse(text, file), file), _Export(collector)
    (_read_luis if "luis_schema_version" in root else _read_wit_utterances)(root, export)
    export.add_synonyms()


def is_export_folder(folder: Entry) -> bool:
    marks = ("agent.json", "intents"), ("app.json", "utterances")
    return any((folder / file).is_file() and _files(folder / inner) for file, inner in marks)


def read_folder(folder: Entry, language: str | None, collector: Collector) -> None:
    export = _Export(collector)
    if (folder / "agent.json").is_file():
        _read_dialogflow(folder, language, export)
    else:
        _read_wit(folder, export)
    export.add_synonyms()


def read_zip(file: str, language: str | None, collector: Collector) -> None:
    with open_zip(file) as archive:
        root = zipfile.Path(archive)
        folders = [own for own in (root, *root.iterdir()) if own.is_dir() and is_export_folder(own)]
        for folder in folders:
            read_folder(folder, language, collector)
    if not folders:
        collector.warn(file, "the file is skipped, as it is no export of Dialogflow ES or Wit; unpack it.")


def _read_dialogflow(folder: Entry, language: str | None, export: _Export) -> None:
    language = _agent_language(_load(folder / "agent.json"), language, export.collector)
    for kind, entries in _with_lists(folder / "entities", "entries", language):
        name = kind.field("name", str)
        for entry in entries:
            value = entry.field("value", str)
            if kind.get("isRegexp"):
                export.add_regex(entry.place, name, value)
            elif not re.search(r"(?<!\S)@", value):  # which would name another type
                export.add_value(entry.place, name, value, entry.each("synonyms", str))
    for intent, phrases in _with_lists(folder / "intents", "userSays", language):
        for phrase in phrases:
            if phrase.get("isTemplate"):
                export.collector.warn(phrase.place, "the phrase is skipped, as it is a template.")
                continue
            text, entities = "", []
            for part in phrase.each("data", dict):
                start, text = len(text), text + part.field("text", str, "")
                if (meta := part.field("meta", str, "").removeprefix("@")) not in ("", "sys.ignore"):
                    named = {"entity": part.field("alias", str, "") or meta}
                    entities.append(export.entity(text, start, len(text), meta) | named)
            export.add_example(phrase.place, text, intent.field("name", str), entities)


def _agent_language(agent: JsonObject, wanted: str | None, collector: Collector) -> str:
    languages = [
        own.lower() for own in (agent.field("language", str), *agent.each("supportedLanguages", str))
    ]
    wanted = (wanted or languages[0]).lower().replace("_", "-")
    close = [own for own in languages if language_code(own) == language_code(wanted)]
    if not close:
        collector.warn(agent.place, f"the agent has no language {wanted}, so {languages[0]} is read.")
    return wanted if wanted in close else [*close, *languages][0]


def _with_lists(folder: Entry, key: str, language: str) -> Iterator[tuple[JsonObject, list[JsonObject]]]:
    """Each NAME.json, with the list in NAME_key_LANGUAGE.json. The oldest exports have it under `key`."""
    files = {file.name.lower(): file for file in _files(folder)}
    for name, file in files.items():
        if not re.search(rf"_{key.lower()}_[a-z0-9-]+\.json$", name):
            main, beside = (
                _load(file),
                files.get(f"{name.removesuffix('.json')}_{key.lower()}_{language}.json"),
            )
            yield main, _load_list(beside) if beside else main.each(key, dict)


def _read_luis(root: JsonObject, export: _Export) -> None:
    for kind in root.each("closedLists", dict):
        for entry in kind.each("subLists", dict):
            value = entry.field("canonicalForm", str)
            export.add_value(entry.place, kind.field("name", str), value, entry.each("list", str))
    for phrases in root.each("phraselists", dict) + root.each("model_features", dict):
        if phrases.get("activated", True):
            words = phrases.field("words", str).split(",")
            export.collector.add_lookup(phrases.place, phrases.field("name", str), words)
    for section, key in (("regex_entities", "regexPattern"), ("regex_features", "pattern")):
        for regex in root.each(section, dict):
            if regex.get("activated", True):
                export.add_regex(regex.place, regex.field("name", str), regex.field(key, str))
    nested = []
    for utterance in root.each("utterances", dict):
        text, spans = utterance.field("text", str), utterance.each("entities", dict)
        nested += [span for span in spans if span.get("children")]
        entities = [
            export.entity(text, *_luis_span(text, span), span.field("entity", str), role=span.get("role"))
            for span in spans
        ]
        export.add_example(utterance.place, text, utterance.field("intent", str), entities)
    for what, unread in (("patterns", root.each("patterns", dict)), ("entities inside entities", nested)):
        if unread:
            export.collector.warn(unread[0].place, f"{what} are not read ({len(unread)} in all).")


def _luis_span(text: str, span: JsonObject) -> tuple[int, int]:
    """After an emoji the offsets may count UTF-16 units. They are read so if only then they fit the words."""
    given = span.field("startPos", int), span.field("endPos", int) + 1
    units = text.encode("utf-16-le", "surrogatepass")
    start, end = (len(units[: 2 * at].decode("utf-16-le", "replace")) for at in given)
    is_inside = min(given) >= 0 and 2 * max(given) <= len(units)
    return (
        (start, end) if is_inside and _is_whole(text, start, end) and not _is_whole(text, *given) else given
    )


def _is_whole(text: str, start: int, end: int) -> bool:
    cuts_word = any(0 < at < len(text) and text[at - 1 : at + 1].isalnum() for at in (start, end))
    return end <= len(text) and text[start:end] == text[start:end].strip() and not cuts_word


def _read_wit(folder: Entry, export: _Export) -> None:
    for kind in map(_load, _files(folder / "entities")):
        for entry in kind.each("keywords", dict):
            value = entry.field("keyword", str)
            export.add_value(entry.place, kind.field("name", str), value, entry.each("synonyms", str))
    for file in _files(folder / "utterances"):
        _read_wit_utterances(_load(file), export)


def _read_wit_utterances(root: JsonObject, export: _Export) -> None:
    for utterance in root.each("utterances", dict):
        text, entities = utterance.field("text", str), []
        for span in utterance.each("entities", dict):
            start, end = span.field("start", int), span.field("end", int)
            # After an emoji the offsets may count UTF-16 units, so the quoted text decides.
            if (body := span.field("body", str, "")) and text[start:end] != body and body in text:
                starts = [found.start() for found in re.finditer(re.escape(body), text)]
                start = starts[min((abs(own - start), number) for number, own in enumerate(starts))[1]]
                end = start + len(body)
            kind, _, role = span.field("entity", str).partition(":")
            is_plain = role == kind.removeprefix("wit$")  # every Wit entity has a role, by default its name
            entities.append(export.entity(text, start, end, kind, role=None if is_plain else role))
        export.add_example(utterance.place, text, utterance.field("intent", str, OUT_OF_SCOPE), entities)


def _files(folder: Entry) -> list[Entry]:
    found: Iterable[Entry] = folder.iterdir() if folder.is_dir() and folder.exists() else ()
    return sorted((own for own in found if own.name.endswith(".json") and own.name[0] != "."), key=str)


def _parsed(file: Entry) -> Any:
    try:
        with file.open("rb") as stream:
            text = decode(iter(partial(stream.read, PART_BYTES), b""), str(file))
    except OSError as error:
        raise UserError(f"Cannot read {file}: {error.strerror or error}.") from None
    return json_tree.parse(text, str(file))


def _load(file: Entry) -> JsonObject:
    return _object(_parsed(file), str(file))


def _load_list(file: Entry) -> list[JsonObject]:
    if not isinstance(items := _parsed(file), list):
        raise UserError(f"{file}:1: the file must hold a list.")
    return [_object(item, str(file)) for item in items]


def _object(value: Any, file: str) -> JsonObject:
    if not isinstance(value, JsonObject):
        raise UserError(f"{file}:1: an object is expected where the file has {type(value).__name__}.")
    return value
