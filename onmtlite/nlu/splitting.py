"""Parts of the data that each keep every synonym, regex, lookup table and response."""

import logging
from collections.abc import Iterator
from dataclasses import replace
from random import Random

from onmtlite.errors import UserError
from onmtlite.nlu.message import Message
from onmtlite.nlu.training_data import TrainingData, listed

logger = logging.getLogger(__name__)


def split(data: TrainingData, training_fraction: float, seed: int = 0) -> tuple[TrainingData, TrainingData]:
    """For each intent and response key, with an example on both sides where there are two."""
    first: set[Message] = set()
    for examples in _shuffled_by_intent(data, seed).values():
        first.update(examples[: max(1, min(round(training_fraction * len(examples)), len(examples) - 1))])
    return _only(data, first), _only(data, set(data.training_examples) - first)


def folds(data: TrainingData, count: int, seed: int = 0) -> Iterator[tuple[TrainingData, TrainingData]]:
    """Pairs of training and test data. Intents with fewer examples than folds are left out."""
    groups = _shuffled_by_intent(data, seed)
    if rare := {name for name, examples in groups.items() if len(examples) < count}:
        logger.warning("Left out, as they have fewer than %d examples: %s.", count, listed(rare))
    examples = [example for name, group in groups.items() if name not in rare for example in group]
    if not examples:
        raise UserError(f"No intent has the {count} examples that {count} folds need.")
    for fold in range(count):
        held_out = set(examples[fold::count])
        yield _only(data, set(examples) - held_out), _only(data, held_out)


def _shuffled_by_intent(data: TrainingData, seed: int) -> dict[str, list[Message]]:
    examples = list(data.training_examples)
    Random(seed).shuffle(examples)
    groups: dict[str, list[Message]] = {}
    for example in examples:
        groups.setdefault(example.full_intent or "(no intent)", []).append(example)
    return groups


def _only(data: TrainingData, chosen: set[Message]) -> TrainingData:
    return replace(data, training_examples=[one for one in data.training_examples if one in chosen])
