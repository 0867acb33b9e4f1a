"""The keys of config.yml."""

import logging
import os
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Literal

from onmtlite.errors import suggestion
from onmtlite.nlu.config import legacy
from onmtlite.nlu.formats.reading import PathLike
from onmtlite.nlu.formats.text import read_text
from onmtlite.nlu.pipeline_config import PipelineConfig, Step
from onmtlite.options import yaml_nodes
from onmtlite.options.unknown_keys import UnknownKeyOptions
from onmtlite.options.yaml_nodes import Node

logger = logging.getLogger(__name__)

ConfigLike = PathLike | Mapping[str, Any] | PipelineConfig

RECOMMENDED_ENCODERS = {
    "english": "sentence-transformers/all-MiniLM-L6-v2",
    "multilingual": "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
}

_LANGUAGE_MODEL = "LanguageModelFeaturizer"
_KEYS = ("language", "pipeline", "recipe")
_RASAS_PACKAGES = ("rasa.nlu.", "rasa_nlu.")
_BARE_NAME = re.compile(r"[\w.]+")
_VARIABLE = re.compile(r"\$\{(\w+)\}")


def load_config(source: ConfigLike, unknown_keys: Literal["error", "warn"] | None = None) -> PipelineConfig:
    """From a file or a dict, with today's components in place of older and missing ones."""
    if isinstance(source, PipelineConfig):
        return source
    if isinstance(source, Mapping):
        root = yaml_nodes.of(source, "config")
    else:
        root = yaml_nodes.parse(read_text(os.fspath(source)), os.fspath(source))
    keys = {key: node for key, node in root.keywords("a config").items() if node.value() not in (None, [])}
    if "recipe" in keys and (recipe := keys["recipe"].text("recipe")) != "default.v1":
        raise keys["recipe"].error(
            f"the recipe {recipe} is not supported. List the components under `pipeline`, in order, "
            "with `recipe: default.v1`."
        )
    _report_unused(keys, UnknownKeyOptions(unknown_keys=unknown_keys))
    language = _filled(keys["language"], keys["language"].text("language")) if "language" in keys else "en"
    return PipelineConfig(language.lower(), tuple(_steps(keys.get("pipeline"), language.lower())))


def with_pretrained(config: PipelineConfig, name: str, seconds: float | None = None) -> PipelineConfig:
    """With these weights in its LanguageModelFeaturizer. If it has none, one follows the tokenizer."""
    weights: dict[str, Any] = {} if seconds is None else {"finetune_seconds": seconds}
    weights["model_weights"] = RECOMMENDED_ENCODERS.get(name.lower(), name.removeprefix("hf://"))
    steps, kinds = list(config.pipeline), [step.name.lower() for step in config.pipeline]
    if _LANGUAGE_MODEL.lower() in kinds:
        place = kinds.index(_LANGUAGE_MODEL.lower())
        steps[place] = replace(steps[place], parameters=steps[place].parameters | weights)
    else:
        place = next((place for place, kind in enumerate(kinds, 1) if kind.endswith("tokenizer")), 1)
        if name.lower() in RECOMMENDED_ENCODERS:  # which are known to bear it
            weights["compute_type"] = "int8"
        steps.insert(place, Step(_LANGUAGE_MODEL, weights, "--pretrained"))
        for later, step in enumerate(steps[place + 1 :], place + 1):
            if isinstance(listed := step.parameters.get("featurizers"), list) and listed:
                steps[later] = replace(
                    step, parameters=step.parameters | {"featurizers": [*listed, _LANGUAGE_MODEL]}
                )
    return replace(config, pipeline=tuple(steps))


def _report_unused(keys: dict[str, Node], unknown: UnknownKeyOptions) -> None:
    for key, node in keys.items():
        if key == "nlu":
            raise node.error("this is a data file, but a config is needed here.")
        if key in ("policies", "assistant_id"):
            logger.info("%s: %s is for dialogue, and has no effect here.", node.place, key)
        elif key not in _KEYS:
            if hint := suggestion(key, set(_KEYS) - keys.keys()):
                unknown.report(f"{node.place}: a config has no key {key}.{hint}")
            else:
                logger.warning("%s: %s has no effect.", node.place, key)


def _steps(pipeline: Node | None, language: str) -> list[Step]:
    if pipeline is None:
        steps = legacy.default_steps(language)
        logger.info("Using the default pipeline: %s.", ", ".join(step.name for step in steps))
        return steps
    if isinstance(pipeline.content, str):
        return legacy.template(Step(_filled(pipeline, pipeline.content), place=pipeline.place), language)
    return legacy.modernize([_step(item) for item in pipeline.items("pipeline")], language)


def _step(item: Node) -> Step:
    if isinstance(item.content, str) and not item.is_null and _BARE_NAME.fullmatch(item.content):
        return Step(item.content, place=item.place)
    parameters = dict(item.mapping("each component, starting with `- name: ...`,"))
    key = next((key for key in parameters if key.lower() == "name"), None)
    if key is None or parameters[key].is_null:
        raise item.error("the component has no name.")
    name = _filled(item, parameters.pop(key).text("name"))
    values = {key: _filled(node, node.value()) for key, node in parameters.items()}
    if name.startswith(_RASAS_PACKAGES):
        name = name.rpartition(".")[2]
    if "." not in name:  # configs often spell out Python's None, for the default
        values = {key: value for key, value in values.items() if value not in (None, "None")}
    return Step(name, values, item.place)


def _filled(node: Node, value: Any) -> Any:
    """With each `${VAR}` from the environment."""

    def variable(found: re.Match[str]) -> str:
        if found[1] not in os.environ:
            raise node.error(f"the environment variable {found[1]} is not set.")
        return os.environ[found[1]]

    if isinstance(value, list):
        return [_filled(node, inner) for inner in value]
    if isinstance(value, dict):
        return {key: _filled(node, inner) for key, inner in value.items()}
    return _VARIABLE.sub(variable, value) if isinstance(value, str) else value
