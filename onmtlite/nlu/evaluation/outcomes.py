"""A pipeline's predictions beside the right answers, and their precision, recall and F1."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import Any, Literal

from onmtlite.errors import UserError
from onmtlite.nlu import kinds
from onmtlite.nlu.evaluation.thresholds import FallbackTradeOff
from onmtlite.nlu.interpreter import Interpreter, distinct
from onmtlite.nlu.message import FALLBACK_INTENT, Entity, Message, Token
from onmtlite.nlu.training_data import TrainingData

Unit = Literal["example", "token", "span"]

Pair = tuple[str | None, str | None]  # the right label and the predicted one; None is no label
_MEASURES = ("precision", "recall", "f1-score")
_TITLES = {
    "intent": "Intents",
    "response_selection": "Responses",
    "entity_span": "Entities by exact span",
    "role_span": "Entities by exact span, role and group",
}


def title_of(name: str) -> str:
    return _TITLES.get(name, f"{name}'s entities by token")


@dataclass
class Outcome:
    """Of one task, such as intents, or one extractor's tokens."""

    unit: Unit
    pairs: list[Pair] = field(default_factory=list)
    successes: list[dict[str, Any]] = field(default_factory=list)
    errors: list[dict[str, Any]] = field(default_factory=list)
    confidences: list[tuple[float, bool]] = field(default_factory=list)  # each with whether it was right

    def add(self, pairs: Sequence[Pair], record: dict[str, Any]) -> None:
        self.pairs += pairs
        if any(label != prediction for label, prediction in pairs):
            self.errors.append(record)
        elif any(label for label, _ in pairs):
            self.successes.append(record)

    def extend(self, other: "Outcome") -> None:
        self.pairs += other.pairs
        self.successes += other.successes
        self.errors += other.errors
        self.confidences += other.confidences

    def summary(self) -> dict[str, float]:
        """Entities get the micro average, as papers give it, and the rest the weighted one, as Rasa does."""
        scores = report(self.pairs)
        average = scores["weighted avg" if self.unit == "example" else "micro avg"]
        measures = {"F1": average["f1-score"], "precision": average["precision"], "recall": average["recall"]}
        return measures if self.unit == "span" else {"accuracy": scores["accuracy"], **measures}


@dataclass
class Evaluation:
    outcomes: dict[str, Outcome] = field(default_factory=dict)  # by the start of their files' names
    fallbacks: int = 0
    trade_off: FallbackTradeOff = field(default_factory=FallbackTradeOff)

    def outcome(self, name: str, unit: Unit) -> Outcome:
        return self.outcomes.setdefault(name, Outcome(unit))

    def extend(self, other: "Evaluation") -> None:
        self.fallbacks += other.fallbacks
        for verdict, confidences in other.trade_off.confidences.items():
            self.trade_off.add(verdict, *confidences)
        for name, outcome in other.outcomes.items():
            self.outcome(name, outcome.unit).extend(outcome)


def evaluate(
    interpreter: Interpreter, data: TrainingData, labelled_like: TrainingData | None = None
) -> Evaluation:
    """Entities are scored if the data has any, or else if the whole that it is a part of has."""
    whole = labelled_like or data
    evaluation, examples, pipeline = Evaluation(), data.training_examples, interpreter.pipeline
    classifies = any("intents" in one.uses() for one in pipeline)
    # An extractor that learns nothing from the data, such as Duckling, finds what the data does not annotate.
    learners = (
        one for one in pipeline if isinstance(one, kinds.EntityExtractor) and one.uses() - {"intents"}
    )
    extractors = list(dict.fromkeys(one.name for one in learners)) if whole.entity_examples else []
    has_roles = bool(whole.entity_roles or whole.entity_groups)
    for example, message in zip(examples, interpreter.process(one.text for one in examples), strict=True):
        if example.get("intent") and classifies:
            _add_intent(evaluation, example, message)
        if example.get("intent_response_key") and message.get("response_selector"):
            _add_response(evaluation.outcome("response_selection", "example"), example, message)
        found = [entity for entity in message.get("entities") if entity.get("extractor") in extractors]
        for name in extractors:
            own = [entity for entity in found if entity["extractor"] == name]
            _add_tokens(evaluation.outcome(name, "token"), example, message, own)
        if extractors:
            _add_spans(evaluation.outcome("entity_span", "span"), example, found, ("entity",))
        if extractors and has_roles:
            _add_spans(evaluation.outcome("role_span", "span"), example, found, ("entity", "role", "group"))
    if not evaluation.outcomes:
        raise UserError(
            "There is nothing to score: the pipeline predicts none of what the data is labelled with."
        )
    return evaluation


def _add_intent(evaluation: Evaluation, example: Message, message: Message) -> None:
    intent, ranking = message.get("intent"), message.get("intent_ranking", [])
    falls_back, label = intent["name"] == FALLBACK_INTENT, example.get("intent")
    best = ranking[1] if falls_back and ranking[1:] else intent
    evaluation.fallbacks += falls_back
    if label == FALLBACK_INTENT:
        evaluation.trade_off.add("out of scope", best["confidence"])
    else:
        evaluation.trade_off.add("right" if best["name"] == label else "wrong", best["confidence"])
        intent = best
    _add_choice(
        evaluation.outcome("intent", "example"), example, "intent", intent["name"], intent["confidence"]
    )


def _add_response(outcome: Outcome, example: Message, message: Message) -> None:
    selections = message.get("response_selector")
    if selection := selections.get(example.get("intent")) or selections.get("default"):
        chosen = selection["response"]
        _add_choice(
            outcome, example, "intent_response_key", chosen["intent_response_key"], chosen["confidence"]
        )


def _add_choice(outcome: Outcome, example: Message, key: str, name: str | None, confidence: float) -> None:
    label, prediction = example.get(key), {"name": name, "confidence": confidence}
    target = key if key == "intent" else f"{key}_target"
    outcome.add([(label, name)], {"text": example.text, target: label, f"{key}_prediction": prediction})
    outcome.confidences.append((confidence, label == name))


def _add_tokens(outcome: Outcome, example: Message, message: Message, found: list[Entity]) -> None:
    tokens = message.tokens or [Token(word[0], *word.span()) for word in re.finditer(r"\S+", example.text)]
    pairs: list[Pair] = []
    for token in tokens:
        label, predicted = (
            _covering(token, example.get("entities", [])).get("entity"),
            _covering(token, found),
        )
        pairs.append((label, predicted.get("entity")))
        if "confidence_entity" in predicted:
            outcome.confidences.append((predicted["confidence_entity"], label == predicted["entity"]))
    outcome.add(pairs, _entity_record(example, found))


def _covering(token: Token, entities: Sequence[Entity]) -> Entity:
    """The one that overlaps it most, or an empty one."""

    def overlap(entity: Entity) -> int:
        return min(entity["end"], token.end) - max(entity["start"], token.start)

    return max((entity for entity in entities if overlap(entity) > 0), key=overlap, default={})


def _add_spans(outcome: Outcome, example: Message, found: list[Entity], keys: Sequence[str]) -> None:
    labels: dict[tuple[int, int], tuple[set[str], set[str]]] = defaultdict(lambda: (set(), set()))
    for side, entities in enumerate([example.get("entities", []), found]):
        for entity in entities:
            label = ".".join(entity[key] for key in keys if key in entity)
            labels[entity["start"], entity["end"]][side].add(label)
    pairs: list[Pair] = []
    for right, predicted in labels.values():
        pairs += [(label, label) for label in right & predicted]
        pairs += zip_longest(sorted(right - predicted), sorted(predicted - right))
    outcome.add(pairs, _entity_record(example, distinct(found)))


def _entity_record(example: Message, found: list[Entity]) -> dict[str, Any]:
    return {"text": example.text, "entities": example.get("entities", []), "predicted_entities": found}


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
