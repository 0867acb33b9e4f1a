"""A run's options, resolved: each one's value, and where it came from."""

import logging
from collections.abc import Collection, Iterable, Mapping
from copy import copy
from enum import IntEnum
from typing import Any, NamedTuple, Self, TypeVar

from pydantic import ValidationError

from onmtlite.errors import UserError
from onmtlite.options.base import Options

logger = logging.getLogger(__name__)

Group = TypeVar("Group", bound=Options)


class Origin(IntEnum):
    """A later one overrides an earlier one, and all override the declared defaults."""

    PRESET = 1
    CHECKPOINT = 2
    DATA = 3  # what follows from the data, such as -model_type
    FILE = 4
    FLAG = 5


class Setting(NamedTuple):
    value: Any
    where: str = ""  # the preset's name, the checkpoint's path, or the config file's


class Config:
    """Frozen: `with_values` and `without` return another one, and only `api` calls them.

    Each component reads its own group. What none has read is reported as having no effect.
    """

    def __init__(
        self, given: Mapping[str, Any] | None = None, preset: Mapping[str, Any] | None = None
    ) -> None:
        self._layers: dict[Origin, dict[str, Setting]] = {origin: {} for origin in Origin}
        for origin, values in ((Origin.FLAG, given), (Origin.PRESET, preset)):
            self._layers[origin] = {name: Setting(value) for name, value in (values or {}).items()}
        self._used: set[str] = set()  # shared with the configs made from this one; no value depends on it

    def with_values(self, origin: Origin, values: Mapping[str, Any], where: str = "") -> Self:
        added = {name: Setting(value, where) for name, value in values.items()}
        return self._with_layers({origin: self._layers[origin] | added})

    def without(self, names: Collection[str], *origins: Origin) -> Self:
        """As if those origins had not set these options."""
        return self._with_layers(
            {
                origin: {name: own for name, own in self._layers[origin].items() if name not in names}
                for origin in origins
            }
        )

    def values(self, *origins: Origin) -> dict[str, Any]:
        """What these origins set; by default, all."""
        layers = (self._layers[origin] for origin in sorted(origins or Origin))
        return {name: own.value for layer in layers for name, own in layer.items()}

    @property
    def given(self) -> dict[str, Any]:
        """What the user set, in a file or by flags."""
        return self.values(Origin.FILE, Origin.FLAG)

    def source(self, name: str) -> tuple[Origin, str] | None:
        """Of the value that counts; none for a default."""
        found = ((origin, self._layers[origin].get(name)) for origin in reversed(Origin))
        return next(((origin, own.where) for origin, own in found if own), None)

    def by_source(self) -> dict[tuple[Origin, str], list[str]]:
        """The options that are set, the overriding sources first."""
        names: dict[tuple[Origin, str], list[str]] = {}
        for name in self.values():
            names.setdefault(self.source(name) or (Origin.PRESET, ""), []).append(name)
        return dict(sorted(names.items(), reverse=True))

    def read(self, group: type[Group], defaults: Mapping[str, Any] | None = None) -> Group:
        values, given = {**(defaults or {}), **self.values()}, self.given
        try:
            options = group(**{name: values[name] for name in group.model_fields if name in values})
        except ValidationError as error:
            raise UserError(_explain(error)) from None
        idle = options.idle()
        for name, field in group.model_fields.items():
            value = getattr(options, name)
            was_overridden = given.get(name, value) != value
            if not was_overridden and (name not in idle or value == field.default):
                self._used.add(name)
        return options

    def mark_used(self, names: Iterable[str]) -> None:
        """These are never reported as unread, as they were given for another command's sake."""
        self._used.update(names)

    def note_unread(self, idle: Collection[str] = ()) -> None:
        """Tell the user of the given options that no component has used, or that are `idle`."""
        if unread := [f"-{name}" for name in self.given if name not in self._used or name in idle]:
            logger.warning("With the other options as they are, these have no effect: %s.", ", ".join(unread))

    def _with_layers(self, layers: Mapping[Origin, dict[str, Setting]]) -> Self:
        other = copy(self)
        other._layers = {**self._layers, **layers}
        return other


def explain_missing(names: Collection[str]) -> str:
    return f"Missing {', '.join(f'-{name}' for name in names)}. Run with -h to see the options."


def _explain(error: ValidationError) -> str:
    problems = error.errors()
    if missing := [str(problem["loc"][0]) for problem in problems if problem["type"] == "missing"]:
        return explain_missing(missing)
    first = problems[0]
    message = first["msg"].removeprefix("Value error, ")
    return f"-{first['loc'][0]} {first['input']}: {message}." if first["loc"] else f"{message}."
