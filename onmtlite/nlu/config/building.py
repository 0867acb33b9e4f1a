"""Components from the steps of a config: registered ones by name, and users' own by module path."""

import importlib
import json
import logging
import os
import sys
from collections.abc import Iterable
from difflib import get_close_matches
from importlib.util import find_spec
from typing import Any

from pydantic import ValidationError

from onmtlite.errors import UserError
from onmtlite.nlu.component import Component, declared_parameters
from onmtlite.nlu.pipeline_config import PipelineConfig, Step
from onmtlite.registry import load_plugins, nlu_components

logger = logging.getLogger(__name__)


def build(step: Step, config: PipelineConfig) -> Component:
    kind = component_class(step)
    check_packages(kind, step)
    try:
        return kind.create(
            {key: value for key, value in step.parameters.items() if _takes(kind, step, key)}, config
        )
    except ValidationError as error:
        first = error.errors()[0]
        parameter = f"'s {first['loc'][0]}" if first["loc"] else ""
        problem = first["msg"].removeprefix("Value error, ").rstrip(".")
        if first["loc"] and first["loc"][0] in step.parameters:
            parameter += f" cannot be {json.dumps(step.parameters[str(first['loc'][0])], ensure_ascii=False)}"
        raise UserError(
            f"{step.where}{kind.__name__}{parameter}: {problem[:1].lower()}{problem[1:]}."
        ) from None


def _takes(kind: type[Component], step: Step, key: str) -> bool:
    """Users' components may read parameters that they do not declare, as in Rasa."""
    if key in declared_parameters(kind):
        return True
    return bool(module_of(step.name)) and key not in kind.ignored_parameters


def check_packages(kind: type[Component], step: Step) -> None:
    if missing := " ".join(package for package in kind.required_packages() if not find_spec(package)):
        cure = f"in onmtlite's folder, run pip install '.[{kind.extra}]'" if kind.extra else "install it"
        raise UserError(f"{step.where}{kind.__name__} needs {missing}, which is not installed; {cure}.")


def report_parameters(step: Step, component: Component) -> None:
    """Name each one that has no effect."""
    kind = type(component)
    idle = {*kind.ignored_parameters, *component.options.idle()}
    if given := [key for key in step.parameters if key in idle]:
        logger.warning("%sthese have no effect on %s: %s.", step.where, component.name, ", ".join(given))
    for key in step.parameters:
        if key not in idle and not _takes(kind, step, key):
            hint = spelling(key, declared_parameters(kind))
            logger.warning(
                "%s%s has no parameter %s, so it has no effect.%s", step.where, component.name, key, hint
            )


def complete(step: Step, component: Component) -> Step:
    """With the defaults, so that a model means the same if a later release changes them."""
    try:
        declared = component.options.model_dump(mode="json", by_alias=True)
        parameters = json.loads(json.dumps(component.component_config | declared))
    except (TypeError, ValueError) as error:
        raise UserError(f"{step.where}the parameters of {step.name} must be JSON values: {error}.") from None
    return Step(step.name if module_of(step.name) else step.name.lower(), parameters, step.place)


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
