"""Scores from training several times: cross-validation, and configs side by side."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import mean, pstdev
from typing import Any

from onmtlite.errors import UserError
from onmtlite.nlu.config.checks import check_data
from onmtlite.nlu.evaluation.outcomes import Evaluation, evaluate
from onmtlite.nlu.evaluation.reports import log_line
from onmtlite.nlu.interpreter import Interpreter
from onmtlite.nlu.pipeline_config import PipelineConfig
from onmtlite.nlu.splitting import folds, split
from onmtlite.nlu.trainer import Trainer
from onmtlite.nlu.training_data import TrainingData

logger = logging.getLogger(__name__)

_TRAINING_FRACTION = 0.8


def cross_validate(
    config: PipelineConfig, data: TrainingData, count: int, seed: int, **context: Any
) -> Evaluation:
    """Log the folds' means and deviations, and return their pooled predictions."""
    _check(config, data)
    results: dict[str, list[Evaluation]] = {"Train": [], "Test": []}
    for number, (training, test) in enumerate(folds(data, count, seed), 1):
        logger.info("Fold %d of %d.", number, count)
        interpreter = _trained(config, training, context)
        results["Train"].append(evaluate(interpreter, training, labelled_like=data))
        results["Test"].append(evaluate(interpreter, test, labelled_like=data))
    pooled = Evaluation()
    for evaluation in results["Test"]:
        pooled.extend(evaluation)
    for side, evaluations in results.items():
        for name in pooled.outcomes:
            scored = [one.outcomes[name].summary() for one in evaluations if name in one.outcomes]
            spreads = {measure: _spread([one[measure] for one in scored]) for measure in scored[0]}
            log_line(name, spreads, f"{side} folds. ")
    return pooled


@dataclass
class ConfigComparison:
    sizes: list[int]  # of the training data, for each percentage
    scores: dict[str, list[list[float]]]  # the F1 of intents, by config, run and percentage


def compare(
    configs: Mapping[str, PipelineConfig],
    data: TrainingData,
    runs: int,
    percentages: Sequence[int],
    seed: int,
    **context: Any,
) -> ConfigComparison:
    """Each run tests on another fifth of the data, and leaves each percentage of the rest out of training."""
    for name, config in configs.items():
        if not _check(config, data):
            raise UserError(f"Configs are compared by their intents, but {name} learns none.")
    comparison = ConfigComparison([], {name: [[] for _ in range(runs)] for name in configs})
    for run in range(runs):
        whole, test = split(data, _TRAINING_FRACTION, seed + run)
        parts = [split(whole, 1 - share / 100, seed + run)[0] if share else whole for share in percentages]
        comparison.sizes = [len(part.training_examples) for part in parts]
        for name, config in configs.items():
            for part in parts:
                evaluation = evaluate(_trained(config, part, context), test)
                comparison.scores[name][run].append(evaluation.outcomes["intent"].summary()["F1"])
    for name, scores in comparison.scores.items():
        for size, column in zip(comparison.sizes, zip(*scores, strict=True), strict=True):
            log_line("intent", {"F1": _spread(column)}, f"{name}, {size} examples. ")
    return comparison


def _check(config: PipelineConfig, data: TrainingData) -> bool:
    """Once, in place of at each training. True if intents are learned."""
    pipeline = Trainer(config).pipeline
    check_data(pipeline, data)
    return bool(data.intents) and any("intents" in component.uses() for component in pipeline)


def _trained(config: PipelineConfig, data: TrainingData, context: Mapping[str, Any]) -> Interpreter:
    return Trainer(config, skip_validation=True).train(data, **context)


def _spread(values: Sequence[float]) -> str:
    return f"{100 * mean(values):.1f} ± {100 * pstdev(values):.1f}"
