"""Precision, recall and F1, in the layout of Rasa's reports."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

Pair = tuple[str | None, str | None]  # the right label and the predicted one; None is no label
_MEASURES = ("precision", "recall", "f1-score")


def report(pairs: Iterable[Pair]) -> dict[str, Any]:
    """A row for each right label, then the averages. `micro avg` counts every wrong prediction."""
    counts = Counter(pairs)
    right: Counter[str] = Counter()
    predicted: Counter[str] = Counter()
    confusions: dict[str, Counter[str]] = {}
    for (label, prediction), count in counts.items():
        if label is not None:
            right[label] += count
        if prediction is not None:
            predicted[prediction] += count
        if label is not None and prediction is not None and label != prediction:
            confusions.setdefault(label, Counter())[prediction] = count
    rows = {
        label: _row(counts[label, label], predicted[label], right[label])
        | {"confused_with": dict(confusions.get(label, Counter()).most_common(3))}
        for label in sorted(right)
    }
    hits, support = sum(counts[label, label] for label in right), right.total()
    return rows | {
        "accuracy": _ratio(hits + counts[None, None], counts.total()),
        "micro avg": _row(hits, predicted.total(), support),
        "macro avg": _mean(rows, dict.fromkeys(right, 1)) | {"support": support},
        "weighted avg": _mean(rows, right) | {"support": support},
    }


def _row(hits: int, predicted: int, support: int) -> dict[str, Any]:
    values = _ratio(hits, predicted), _ratio(hits, support), _ratio(2 * hits, predicted + support)
    return dict(zip(_MEASURES, values, strict=True)) | {"support": support}


def _mean(rows: dict[str, dict[str, Any]], weights: dict[str, int]) -> dict[str, Any]:
    total = sum(weights.values())
    return {
        measure: _ratio(sum(row[measure] * weights[label] for label, row in rows.items()), total)
        for measure in _MEASURES
    }


def _ratio(part: float, whole: float) -> float:
    return part / whole if whole else 0.0
