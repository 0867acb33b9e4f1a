"""Going on from an earlier model without losing what it knew."""

import logging
from collections.abc import Sequence
from dataclasses import replace

from onmtlite.errors import UserError
from onmtlite.nlu.component import Component
from onmtlite.nlu.config.building import module_of
from onmtlite.nlu.pipeline_config import PipelineConfig
from onmtlite.nlu.store.model_file import StoredModel, labels_of
from onmtlite.nlu.training_data import TrainingData, listed

logger = logging.getLogger(__name__)


def check_config(old: StoredModel, config: PipelineConfig, components: Sequence[Component]) -> None:
    refusal = (
        f"{old.path} cannot be fine-tuned with this config, in which only `epochs` and `drop_rate` may change"
    )
    if old.config.language != config.language:
        raise UserError(f"{refusal}: its language is {old.config.language}, not {config.language}.")
    if (names := [step.name for step in old.config.pipeline]) != [step.name for step in config.pipeline]:
        raise UserError(f"{refusal}: its pipeline is {', '.join(names)}.")
    for before, now, component in zip(old.config.pipeline, config.pipeline, components, strict=True):
        given = now.stored_parameters
        for key, value in before.stored_parameters.items():
            if key not in ("epochs", "drop_rate") and given.get(key) != value:
                change = f"{component.name}'s {key} was {value}, and is now {given.get(key)}"
                raise UserError(f"{now.where}{refusal}: {change}.")


def with_old_data(old: StoredModel, data: TrainingData) -> TrainingData:
    """The linear models start anew, so what has no examples is forgotten. A model may have kept its own."""
    if not (kept := old.training_data()):
        _check_coverage(old, data)
        return replace(data, responses=old.responses | data.responses)
    texts = {example.text for example in data.training_examples}
    added = [example for example in kept.training_examples if example.text not in texts]
    logger.info("Adding %d examples that %s has kept.", len(added), old.path)
    regexes = {regex["name"] for regex in data.regex_features}
    tables = {table["name"] for table in data.lookup_tables}
    declared = kept.declared_synonyms | data.declared_synonyms
    return TrainingData(
        data.training_examples + added,
        kept.entity_synonyms | data.entity_synonyms | declared,
        [regex for regex in kept.regex_features if regex["name"] not in regexes] + data.regex_features,
        [table for table in kept.lookup_tables if table["name"] not in tables] + data.lookup_tables,
        old.responses | data.responses,
        (kept.inline_synonyms | data.inline_synonyms) - declared.keys(),
    )


def _check_coverage(old: StoredModel, data: TrainingData) -> None:
    remedy = "Add their examples, or start from a model trained with --persist-nlu-data."
    labels = labels_of(data)
    for kind, counts in old.labels.items():
        if names := counts.keys() - labels[kind].keys():
            raise UserError(
                f"The data has no examples of {len(names)} of the {kind} that {old.path} knows "
                f"({listed(names)}), so fine-tuning would lose them. {remedy}"
            )
        if names := {name for name, count in counts.items() if labels[kind][name] < count}:
            logger.warning(
                "These %s have fewer examples than before, and the missing ones will be forgotten: %s. %s",
                *(kind, listed(names), remedy),
            )


def hand_over(old: StoredModel, components: Sequence[Component], epoch_fraction: float) -> None:
    # The config names the same modules as the model, so the user has allowed them.
    restored = old.components([module_of(step.name) for step in old.config.pipeline])
    for component, previous in zip(components, restored, strict=True):
        component.previous, component.epoch_fraction = previous, epoch_fraction
