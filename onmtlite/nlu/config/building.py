"""Components from steps, and steps from components."""

import json
import logging
from importlib.util import find_spec

from pydantic import ValidationError

from onmtlite.errors import UserError
from onmtlite.nlu.component import Component
from onmtlite.nlu.config.classes import component_class, module_of, spelling
from onmtlite.nlu.pipeline_config import PipelineConfig, Step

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
    if key in kind.Options.model_fields or key in kind.defaults:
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
            hint = spelling(key, [*kind.Options.model_fields, *kind.defaults])
            logger.warning(
                "%s%s has no parameter %s, so it has no effect.%s", step.where, component.name, key, hint
            )


def complete(step: Step, component: Component) -> Step:
    """With the defaults, so that a model means the same if a later release changes them."""
    parameters = component.component_config | component.options.model_dump(mode="json")
    try:
        parameters = json.loads(json.dumps(parameters))
    except (TypeError, ValueError) as error:
        raise UserError(f"{step.where}the parameters of {step.name} must be JSON values: {error}.") from None
    return Step(step.name if module_of(step.name) else step.name.lower(), parameters, step.place)
