"""Pictures of an evaluation. They need the `plot` extra."""

import logging
import warnings
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from onmtlite.io.files import atomic_path
from onmtlite.nlu.evaluation.outcomes import Outcome

logger = logging.getLogger(__name__)

_MAX_LABELS = 100  # more cannot be read


def confusion_matrix(outcome: Outcome, path: Path) -> None:
    nothing = "no_entity" if outcome.unit == "token" else "None"
    counts = Counter((label or nothing, prediction or nothing) for label, prediction in outcome.pairs)
    mistakes = Counter({label: 0 for pair in counts for label in pair})
    for (label, prediction), count in counts.items():
        mistakes.update({label: count, prediction: count} if label != prediction else {})
    labels = sorted(label for label, _ in mistakes.most_common(_MAX_LABELS))
    matrix = np.array([[counts[label, prediction] for prediction in labels] for label in labels])
    axes = _axes(5 + 0.16 * len(labels), 5 + 0.16 * len(labels))
    axes.imshow(shades := np.log1p(matrix), cmap="Blues")
    for row, column in zip(*matrix.nonzero(), strict=True):
        colour = "white" if shades[row, column] > shades.max() / 2 else "black"
        axes.text(column, row, matrix[row, column], ha="center", va="center", size=6, color=colour)
    axes.set_xticks(range(len(labels)), labels, rotation=90, size=8, parse_math=False)
    axes.set_yticks(range(len(labels)), labels, size=8, parse_math=False)
    axes.set(xlabel="Predicted", ylabel="Right")
    if len(mistakes) > _MAX_LABELS:
        axes.set_title(f"The {_MAX_LABELS} most confused of {len(mistakes)} labels")
    _save(axes, path)


def histogram(outcome: Outcome, path: Path) -> None:
    sides = [[value for value, is_right in outcome.confidences if is_right == side] for side in (True, False)]
    axes = _axes(8, 5)
    axes.hist(sides, bins=20, range=(0, 1), label=["Right", "Wrong"])
    axes.set(xlabel="Confidence", ylabel="Predictions")
    axes.legend()
    _save(axes, path)


def learning_curves(
    sizes: Sequence[int], scores: Mapping[str, Sequence[Sequence[float]]], path: Path
) -> None:
    """Each config has a score for each run and size."""
    axes = _axes(8, 5)
    for name, runs in scores.items():
        axes.errorbar(sizes, np.mean(runs, axis=0), np.std(runs, axis=0), marker="o", capsize=3, label=name)
    axes.set(xlabel="Training examples", ylabel="Weighted F1 of intents")
    axes.legend()
    _save(axes, path)


def _axes(width: float, height: float) -> Any:
    from matplotlib.figure import Figure

    return Figure((width, height)).subplots()


def _save(axes: Any, path: Path) -> None:
    # There is a warning for each missing character.
    with warnings.catch_warnings(record=True) as caught, atomic_path(path) as temporary:
        warnings.filterwarnings("always", "Glyph|Matplotlib currently does not support")
        axes.figure.savefig(temporary, format=path.suffix[1:], bbox_inches="tight")
    if any("Glyph" in str(warning.message) for warning in caught):
        logger.warning(
            "The font lacks characters of the labels in %s; set font.family in matplotlibrc.", path
        )
