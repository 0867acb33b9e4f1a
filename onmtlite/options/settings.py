"""The values that one run was given, from which each component reads its own group."""

import logging
from collections.abc import Collection, Iterable, Mapping
from typing import Any, TypeVar

from pydantic import ValidationError

from onmtlite.errors import UserError
from onmtlite.options.base import Options

logger = logging.getLogger(__name__)

Group = TypeVar("Group", bound=Options)


class Settings:
    def __init__(self, given: Mapping[str, Any], preset: Mapping[str, Any] | None = None) -> None:
        self.given = dict(given)
        self.preset = dict(preset or {})
        self._inherited: dict[str, Any] = {}
        self._effective: set[str] = set()

    def inherit(self, values: Mapping[str, Any]) -> None:
        """Let `values` stand in for the defaults, as a checkpoint's do for a resumed run."""
        self._inherited.update(values)

    def withdraw(self, *names: str) -> None:
        """Forget the preset's values for these options, as they do not suit the data."""
        for name in names:
            self.preset.pop(name, None)

    def excuse(self, names: Iterable[str]) -> None:
        """These are never reported as unread, as they were given for another command's sake."""
        self._effective.update(names)

    def read(self, group: type[Group], defaults: Mapping[str, Any] | None = None) -> Group:
        values = {**(defaults or {}), **self.preset, **self._inherited, **self.given}
        try:
            options = group(**{name: values[name] for name in group.model_fields if name in values})
        except ValidationError as error:
            raise UserError(_explain(error)) from None
        idle = options.idle()
        for name, field in group.model_fields.items():
            value = getattr(options, name)
            was_overridden = self.given.get(name, value) != value
            if not was_overridden and (name not in idle or value == field.default):
                self._effective.add(name)
        return options

    def note_unread(self, idle: Collection[str] = ()) -> None:
        """Tell the user of the given options that no component has used, or that are `idle`."""
        if unread := [f"-{name}" for name in self.given if name not in self._effective or name in idle]:
            logger.warning("With the other options as they are, these have no effect: %s.", ", ".join(unread))


def explain_missing(names: Collection[str]) -> str:
    return f"Missing {', '.join(f'-{name}' for name in names)}. Run with -h to see the options."


def _explain(error: ValidationError) -> str:
    problems = error.errors()
    if missing := [str(problem["loc"][0]) for problem in problems if problem["type"] == "missing"]:
        return explain_missing(missing)
    first = problems[0]
    message = first["msg"].removeprefix("Value error, ")
    return f"-{first['loc'][0]} {first['input']}: {message}." if first["loc"] else f"{message}."
