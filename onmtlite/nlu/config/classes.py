"""The class that a name stands for: a registered one, or a user's own by its module path."""

import importlib
import os
import sys
from collections.abc import Iterable
from difflib import get_close_matches
from typing import Any

from onmtlite.errors import UserError
from onmtlite.nlu.component import Component
from onmtlite.nlu.pipeline_config import Step
from onmtlite.registry import load_plugins, nlu_components


def module_of(name: str) -> str:
    """Empty for a registered name."""
    return name.rpartition(".")[0]


def component_class(step: Step) -> type[Component]:
    if module_of(step.name):
        found = import_class(step.name, step.where)
        if not issubclass(found, Component):
            raise UserError(f"{step.where}{step.name} must be a subclass of onmtlite.nlu.Component.")
        return found
    if step.name.lower() not in nlu_components.names():
        load_plugins([])
    if step.name.lower() not in nlu_components.names():
        names = [nlu_components.get(name).__name__ for name in nlu_components.names()]
        raise UserError(
            f"{step.where}there is no component {step.name}.{spelling(step.name, names)} "
            "Name your own as package.module.Class."
        )
    return nlu_components.get(step.name)


def spelling(typed: str, choices: Iterable[str]) -> str:
    """As `errors.suggestion`, for names with capitals."""
    by_lower_case = {choice.lower(): choice for choice in choices}
    close = get_close_matches(typed.lower(), by_lower_case, n=1)
    return f" Did you mean {by_lower_case[close[0]]}?" if close else ""


def import_class(path: str, where: str = "") -> type[Any]:
    """From the installed packages or the working folder."""
    module, _, name = path.rpartition(".")
    if not all(part.isidentifier() for part in path.split(".")):
        raise UserError(f"{where}{path} is not of the form package.module.Class.")
    before, sys.path = sys.path, [*sys.path, os.getcwd()]
    try:
        importlib.invalidate_caches()
        found = getattr(importlib.import_module(module), name, None)
    except (ImportError, SyntaxError) as error:
        if isinstance(error, ModuleNotFoundError) and f"{module}.".startswith(f"{error.name}."):
            raise UserError(
                f"{where}the module {module} was not found, so the code of {name} is absent. "
                "Install it, or run from the folder that holds it."
            ) from None
        raise UserError(f"{where}the module {module} cannot be imported: {error}.") from None
    finally:
        sys.path = before
    if not isinstance(found, type):
        raise UserError(f"{where}the module {module} has no class {name}.")
    return found
