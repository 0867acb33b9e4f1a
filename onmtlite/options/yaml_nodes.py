"""The YAML loader of configs and NLU data. Nodes know their lines, and keep scalars as they were typed."""

import json
import re
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import yaml

from onmtlite.errors import UserError

MAX_DEPTH = 50  # of nested lists and mappings
MAX_ALIASED = 1_000_000  # the nodes and characters that a file's aliases may stand for

_HINTS = {
    "\t": " Indent with spaces, not tabs.",
    "\xa0": " Replace the no-break space on this line or the one above.",
    "```": " Remove the lines of backticks.",
}
_TEXT_TAG = "tag:yaml.org,2002:str"
_CORE_TAGS = {f"tag:yaml.org,2002:{name}" for name in ("str", "int", "float", "bool", "null", "seq", "map")}
_CONSTANTS = {
    **dict.fromkeys(["", "~", "null", "Null", "NULL"]),
    **dict.fromkeys(["true", "True", "TRUE"], True),
    **dict.fromkeys(["false", "False", "FALSE"], False),
}
_INTEGER = re.compile(r"[-+]?[0-9]{1,100}\Z|(?P<based>0o[0-7]{1,100}|0x[0-9a-fA-F]{1,100})\Z")
_FLOAT = re.compile(r"[-+]?(\.[0-9]+|[0-9]{1,100}(\.[0-9]*)?)([eE][-+]?[0-9]{1,3})?\Z")
_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


@dataclass(slots=True)
class Node:
    content: Any  # text, a list of nodes, or a dict from text to nodes
    file: str
    line: int  # the value of a key has that key's line
    style: str = ""  # a scalar's: a quote, `|`, `>`, or nothing if plain
    size: int = 1  # with aliases expanded
    depth: int = 0

    @property
    def place(self) -> str:
        return f"{self.file}:{self.line}" if self.line else self.file

    @property
    def is_null(self) -> bool:
        return isinstance(self.content, str) and self.value() is None

    def error(self, problem: str) -> UserError:
        return UserError(f"{self.place}: {problem}")

    def text(self, what: str) -> str:
        if not isinstance(self.content, str):
            raise self.error(f"{what} must be text; put it in quotes if it holds `: ` or brackets.")
        return self.content

    def items(self, what: str) -> list["Node"]:
        if not isinstance(self.content, list) and not self.is_null:
            raise self.error(f"{what} must be a list, with `- ` before each item.")
        return [] if self.is_null else [item for item in self.content if not item.is_null]

    def mapping(self, what: str) -> dict[str, "Node"]:
        if not isinstance(self.content, dict) and not self.is_null:
            raise self.error(f"{what} must be lines of the form `key: value`.")
        return {} if self.is_null else self.content

    def keywords(self, what: str) -> dict[str, "Node"]:
        """A mapping whose keys belong to the format, so that their case does not matter."""
        found: dict[str, Node] = {}
        for key, node in self.mapping(what).items():
            if found.setdefault(key.lower(), node) is not node:
                raise node.error(f"{key} is given twice.")
        return found

    def given(self, what: str) -> dict[str, "Node"]:
        """A mapping without the keys that have no value."""
        return {key: node for key, node in self.mapping(what).items() if not node.is_null}

    def words(self) -> tuple[str, ...] | None:
        """A scalar or a list of scalars as typed; None for anything deeper."""
        parts = self.content if isinstance(self.content, list) else [self]
        words = tuple(part.content for part in parts)
        return words if all(isinstance(word, str) for word in words) else None

    def one_line(self) -> str:
        """In flow style, as a flag would give it."""
        document = [yaml.StreamStartEvent(), yaml.DocumentStartEvent(), *self._events()]
        return yaml.emit([*document, yaml.DocumentEndEvent()], width=sys.maxsize, allow_unicode=True).strip()

    def _events(self) -> Iterator[yaml.Event]:
        if isinstance(self.content, list):
            yield yaml.SequenceStartEvent(None, None, True, flow_style=True)
            yield from (event for item in self.content for event in item._events())
            yield yaml.SequenceEndEvent()
        elif isinstance(self.content, dict):
            yield yaml.MappingStartEvent(None, None, True, flow_style=True)
            for key, node in self.content.items():
                yield yaml.ScalarEvent(None, None, (True, True), key)
                yield from node._events()
            yield yaml.MappingEndEvent()
        else:
            text = "null" if self.is_null else self.content
            yield yaml.ScalarEvent(None, None, (True, True), text, style=self.style or None)

    def value(self) -> Any:
        if isinstance(self.content, list):
            return [item.value() for item in self.content]
        if isinstance(self.content, dict):
            return {key: node.value() for key, node in self.content.items()}
        return self.content if self.style else plain_value(self.content)


def plain_value(text: str) -> Any:
    """By YAML 1.2, in which `yes`, `no` and `12:30` are text and `1e-3` is a number."""
    if text in _CONSTANTS:
        return _CONSTANTS[text]
    if integer := _INTEGER.match(text):
        return int(text, 0 if integer["based"] else 10)
    return float(text) if _FLOAT.match(text) and abs(float(text)) != float("inf") else text


def of(value: Any, name: str) -> Node:
    """Python's values as nodes without lines."""
    if isinstance(value, Mapping):
        return Node({str(key): of(inner, name) for key, inner in value.items()}, name, 0)
    if isinstance(value, list | tuple):
        return Node([of(inner, name) for inner in value], name, 0)
    if value is None or isinstance(value, int | float):
        return Node(json.dumps(value), name, 0)
    return Node(str(value), name, 0, '"')


def parse(text: str, file: str) -> Node:
    try:
        return _Composer(yaml.parse(text, _LOADER), file).document()
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        near = "\n".join(text.split("\n")[max(line - 2, 0) : line])
        hint = next((hint for sign, hint in _HINTS.items() if sign in near), "")
        raise UserError(f"{file}:{line}: not valid YAML: {error.problem}.{hint}") from None
    except UnicodeEncodeError:  # a flag's bytes that are not UTF-8
        raise UserError(f"{file}: the text is not UTF-8.") from None
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, text.find(chr(error.character))) + 1
        raise UserError(f"{file}:{line}: YAML forbids the character U+{error.character:04X}.") from None


class _Composer:
    """PyYAML's own has no limits, and in C it overflows the stack."""

    def __init__(self, events: Iterator[Any], file: str) -> None:
        self._events, self._file = events, file
        self._anchors: dict[str, Node] = {}
        self._aliased = 0

    def document(self) -> Node:
        roots = [self._node(event, 0) for event in self._events if isinstance(event, yaml.NodeEvent)]
        roots = [root for root in roots if not root.is_null]
        if len(roots) > 1:
            raise roots[1].error("a second YAML document starts here; remove the `---` above.")
        return roots[0] if roots else Node("", self._file, 1)

    def _node(self, event: Any, level: int) -> Node:
        node = Node("", self._file, event.start_mark.line + 1)
        if isinstance(event, yaml.AliasEvent):
            return self._alias(str(event.anchor), node, level)
        if event.tag and event.tag not in _CORE_TAGS:
            raise node.error(f"the YAML tag {event.tag} is not supported; put the value in quotes.")
        if isinstance(event, yaml.ScalarEvent):
            node.content, node.size = event.value, 1 + len(event.value)
            if event.tag in (None, _TEXT_TAG):  # any other tag asks for a typed value, despite quotes
                node.style = event.style or ('"' if event.tag else "")
        else:
            self._check_depth(node, level + 1)
            children = []
            while not isinstance(inner := next(self._events), yaml.CollectionEndEvent):
                children.append(self._node(inner, level + 1))
            node.content = _mapping(children) if isinstance(event, yaml.MappingStartEvent) else children
            node.size += sum(child.size for child in children)
            node.depth = 1 + max((child.depth for child in children), default=0)
        if event.anchor:
            self._anchors[event.anchor] = node
        return node

    def _alias(self, anchor: str, here: Node, level: int) -> Node:
        if anchor not in self._anchors:
            raise here.error(f"*{anchor} names no earlier &{anchor}; put text that starts with * in quotes.")
        node = self._anchors[anchor]
        self._check_depth(here, level + node.depth)
        self._aliased += node.size
        if self._aliased > MAX_ALIASED:
            raise here.error(f"the aliases stand for more than {MAX_ALIASED} characters.")
        return node

    @staticmethod
    def _check_depth(node: Node, depth: int) -> None:
        if depth > MAX_DEPTH:
            raise node.error(f"nested more than {MAX_DEPTH} levels deep.")


def _mapping(children: list[Node]) -> dict[str, Node]:
    merged: dict[str, Node] = {}
    own: dict[str, Node] = {}
    for key, value in zip(children[::2], children[1::2], strict=True):
        name = key.text("a key")
        if name == "<<" and not key.style:
            for source in value.content if isinstance(value.content, list) else [value]:
                merged = source.mapping("what `<<` merges") | merged
        elif name not in own or own[name].is_null:
            own[name] = value if value.style == "|" else replace(value, line=key.line)
        elif not value.is_null and value.value() != own[name].value():
            raise key.error(f"{name} was already set to another value at {own[name].place}.")
    return merged | own
