"""JSON whose objects know their lines."""

import json
import re
from typing import Any

from onmtlite.errors import UserError
from onmtlite.options.yaml_nodes import MAX_DEPTH

_STRING_OR_BRACKET = re.compile(r'"(?:[^"\\]++|\\.)*+"?|[][{}]')
_KINDS = {str: "text", int: "a whole number", list: "a list", dict: "an object"}


class Record(dict[str, Any]):
    place = ""

    def error(self, problem: str) -> UserError:
        return UserError(f"{self.place}: {problem}")

    def field(self, key: str, kind: type, default: Any = ...) -> Any:
        value = self.get(key)
        if value is None and default is not ...:
            return default
        if kind is int and isinstance(value, float) and value.is_integer():  # as data frames write offsets
            return int(value)
        if not isinstance(value, kind) or isinstance(value, bool):
            raise self.error(f'"{key}" must be {_KINDS[kind]}.' if key in self else f'"{key}" is missing.')
        return value

    def each(self, key: str, kind: type) -> list[Any]:
        values = self.field(key, list, [])
        if not all(isinstance(value, kind) for value in values):
            raise self.error(f'each item of "{key}" must be {_KINDS[kind]}.')
        return values


def _finite(number: str) -> float:
    if not abs(value := float(number)) < float("inf"):
        raise ValueError(f"{number} is not a finite number")
    return value


def strict_decoder(**hooks: Any) -> json.JSONDecoder:
    return json.JSONDecoder(parse_constant=_finite, parse_float=_finite, **hooks)


def parse(text: str, file: str) -> Any:
    lines = iter(_object_lines(text, file))

    def record(pairs: list[tuple[str, Any]]) -> Record:
        made = Record(pairs)
        made.place = f"{file}:{next(lines)}"
        if len(made) < len(pairs):
            raise made.error("this object has a key twice.")
        return made

    try:
        return strict_decoder(object_pairs_hook=record).decode(text)
    except json.JSONDecodeError as error:
        raise UserError(f"{file}:{error.lineno}: not valid JSON: {error.msg}.") from None
    except ValueError as error:
        raise UserError(f"{file}: not valid JSON: {error}.") from None


def _object_lines(text: str, file: str) -> list[int]:
    """The line on which each object opens, in the order in which they close, as the decoder makes them."""
    lines, unclosed, line, counted = [], [], 1, 0
    for found in _STRING_OR_BRACKET.finditer(text):
        if (mark := found[0]) in "[{":
            line += text.count("\n", counted, found.start())
            counted = found.start()
            unclosed.append(line)
            if len(unclosed) > MAX_DEPTH:
                raise UserError(f"{file}:{line}: nested more than {MAX_DEPTH} levels deep.")
        elif mark in "]}" and unclosed:
            opened = unclosed.pop()
            if mark == "}":
                lines.append(opened)
    return lines
