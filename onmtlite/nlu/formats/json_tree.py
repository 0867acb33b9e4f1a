"""JSON whose objects know their lines."""

import json
from collections.abc import Callable
from functools import partial
from json.scanner import py_make_scanner  # type: ignore[attr-defined]
from typing import Any

from onmtlite.errors import UserError
from onmtlite.options.yaml_nodes import MAX_DEPTH

_KINDS = {str: "text", int: "a whole number", list: "a list", dict: "an object"}


class JsonObject(dict[str, Any]):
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


class StrictDecoder(json.JSONDecoder):
    """Refuses NaN and the infinities, which Python's decoder would accept."""

    def __init__(self, **hooks: Any) -> None:
        super().__init__(parse_constant=_finite, parse_float=_finite, **hooks)


class _PlacingDecoder(StrictDecoder):
    """The standard scanner, in its Python version, calls back with the offset of each object and array."""

    parse_object: Callable[..., tuple[Any, int]]
    parse_array: Callable[..., tuple[Any, int]]

    def __init__(self, file: str) -> None:
        super().__init__(object_pairs_hook=self._object)
        self._file, self._line, self._offset = file, 1, 0
        self._open: list[str] = []  # the places of the unfinished objects and arrays
        self.parse_object = partial(self._nested, self.parse_object)
        self.parse_array = partial(self._nested, self.parse_array)
        self.scan_once = py_make_scanner(self)

    def _nested(self, parse: Callable[..., Any], start: tuple[str, int], *rest: Any) -> tuple[Any, int]:
        text, offset = start
        self._line, self._offset = self._line + text.count("\n", self._offset, offset), offset
        self._open.append(f"{self._file}:{self._line}")
        if len(self._open) > MAX_DEPTH:
            raise UserError(f"{self._open[-1]}: nested more than {MAX_DEPTH} levels deep.")
        parsed = parse(start, *rest)
        self._open.pop()
        return parsed

    def _object(self, pairs: list[tuple[str, Any]]) -> JsonObject:
        made = JsonObject(pairs)
        made.place = self._open[-1]
        if len(made) < len(pairs):
            raise made.error("this object has a key twice.")
        return made


def parse(text: str, file: str) -> Any:
    try:
        return _PlacingDecoder(file).decode(text)
    except json.JSONDecodeError as error:
        raise UserError(f"{file}:{error.lineno}: not valid JSON: {error.msg}.") from None
    except ValueError as error:
        raise UserError(f"{file}: not valid JSON: {error}.") from None
