"""From annotations to a tag for each subtoken, and from scores back to entities."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate
from typing import Any, NamedTuple, Self

import numpy as np

from onmtlite.nlu.learning.crf import Crf
from onmtlite.nlu.learning.numerics import cross_entropy, softmax
from onmtlite.nlu.learning.subtokens import Subtoken, trimmed
from onmtlite.nlu.message import Entity, Matrix, Message

logger = logging.getLogger(__name__)

_COMMAS = {",", "，"}

OUTSIDE = 0
NO_TARGET = -100  # of a role or group, outside entities
ATTRIBUTES = ("role", "group")

_BEGIN, _INSIDE, _LAST, _UNIT = range(4)

Mention = tuple[int, int, int]  # of an entity that training has seen: first subtoken, stop and type


class TaggedSpan(NamedTuple):
    """An annotation over the subtokens from `first` up to `stop`, by the numbers of its labels."""

    first: int
    stop: int
    type: int
    role: int
    group: int


@dataclass(frozen=True)
class TagScheme:
    """A subtoken's scores are those of its tags, then of its roles, then of its groups.

    Roles and groups are chosen for whole entities, among those seen with the entity's type.
    """

    types: list[str]
    attributes: dict[str, list[tuple[str, str | None]]]  # for `role` and `group`: (type, value or None)
    bilou: bool

    @classmethod
    def of(cls, examples: Iterable[Message], bilou: bool, previous: Self | None = None) -> Self:
        """The labels of `previous` keep their numbers."""
        entities = [entity for example in examples for entity in example.get("entities") or ()]
        types = [*(previous.types if previous else ()), *(entity["entity"] for entity in entities)]
        attributes = {}
        for key in ATTRIBUTES:
            pairs = [(entity["entity"], entity.get(key)) for entity in entities]
            pairs = [*(previous.attributes[key] if previous else ()), *pairs]
            having = {kind for kind, value in pairs if value is not None}
            attributes[key] = list(dict.fromkeys(pair for pair in pairs if pair[0] in having))
        return cls(list(dict.fromkeys(types)), attributes, bilou)

    def to_json(self) -> dict[str, Any]:
        attributes = {key: [list(pair) for pair in pairs] for key, pairs in self.attributes.items()}
        return {"types": self.types, "attributes": attributes, "bilou": self.bilou}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        attributes = {key: [(kind, value) for kind, value in stored["attributes"][key]] for key in ATTRIBUTES}
        return cls(list(stored["types"]), attributes, stored["bilou"])

    @property
    def places(self) -> int:
        """Tags for each type: begin and inside, and with BILOU also last and unit."""
        return 4 if self.bilou else 2

    @property
    def tag_count(self) -> int:
        return 1 + self.places * len(self.types)

    @property
    def sizes(self) -> list[int]:
        return [self.tag_count, *(len(self.attributes[key]) for key in ATTRIBUTES)]

    @cached_property
    def forbidden(self) -> np.ndarray:
        """Added to the transitions, it leaves only well-formed sequences."""
        tags = np.append(np.arange(self.tag_count), OUTSIDE)  # a sentence's edge behaves like an outside tag
        kind, place = np.divmod(tags - 1, self.places)
        is_open = (tags != OUTSIDE) & (place <= _INSIDE)
        goes_on = (tags != OUTSIDE) & ((place == _INSIDE) | (place == _LAST))
        may_stop = ~is_open | (not self.bilou)
        allowed = np.where(goes_on, is_open[:, None] & (kind[:, None] == kind), may_stop[:, None])
        return np.where(allowed, 0, -np.inf).astype(np.float32)

    @cached_property
    def factors(self) -> np.ndarray:
        """[types + places, scores]: the tags of each type, and of each place. They can share weights."""
        factors = np.zeros((len(self.types) + self.places, sum(self.sizes)), np.float32)
        tags = np.arange(1, self.tag_count)
        kinds, places = np.divmod(tags - 1, self.places)
        factors[kinds, tags] = factors[len(self.types) + places, tags] = 1
        return factors

    def with_factors_added(self, scores: np.ndarray) -> np.ndarray:
        """Any columns after the last group's are scores of the `factors`."""
        width = self.factors.shape[1]
        return scores if scores.shape[1] == width else scores[:, :width] + scores[:, width:] @ self.factors

    def crf(self, transitions: np.ndarray, dtype: type = np.float64) -> Crf:
        return Crf(transitions + self.forbidden, dtype)

    def spans(self, example: Message, subtokens: Sequence[Subtoken]) -> list[TaggedSpan]:
        """In the order of the text. Of annotations that overlap, the longest is learned."""
        firsts = {subtoken.start: number for number, subtoken in enumerate(subtokens)}
        stops = {subtoken.end: number + 1 for number, subtoken in enumerate(subtokens)}
        spans: list[TaggedSpan] = []
        for entity in sorted(example.get("entities") or (), key=lambda own: own["start"] - own["end"]):
            start, end = trimmed(example.text, entity["start"], entity["end"])
            if start >= end or start not in firsts or end not in stops:
                _warn(example, entity, "covers no part of a token")
            elif any(firsts[start] < span.stop and span.first < stops[end] for span in spans):
                _warn(example, entity, "overlaps another, and a word can have only one learned entity")
            else:
                labels = (self._attribute(key, entity) for key in ATTRIBUTES)
                spans.append(
                    TaggedSpan(firsts[start], stops[end], self.types.index(entity["entity"]), *labels)
                )
        return sorted(spans)

    def _attribute(self, key: str, entity: Entity) -> int:
        pair = entity["entity"], entity.get(key)
        return self.attributes[key].index(pair) if pair in self.attributes[key] else NO_TARGET

    def targets(self, spans: Iterable[TaggedSpan], length: int) -> np.ndarray:
        """[length, 3]: each subtoken's tag, role and group."""
        targets = np.full((length, 3), (OUTSIDE, NO_TARGET, NO_TARGET))
        for first, stop, kind, role, group in spans:
            base = 1 + kind * self.places
            targets[first:stop] = base + _INSIDE, role, group
            targets[first, 0] = base + _BEGIN
            if self.bilou:
                targets[stop - 1, 0] = base + (_UNIT if stop - first == 1 else _LAST)
        return targets

    def loss(
        self, scores: np.ndarray, crf: Crf, lengths: np.ndarray, targets: np.ndarray, smoothing: float = 0.0
    ) -> tuple[float, np.ndarray, np.ndarray]:
        """Of the tags, roles and groups, with its gradients for the scores and for the transitions."""
        emissions, *attributes = self._parts(scores)
        loss, for_emissions, for_transitions = crf.loss(emissions, lengths, targets[:, 0])
        others = [cross_entropy(*pair, smoothing) for pair in zip(attributes, targets.T[1:], strict=True)]
        losses, gradients = zip((loss, for_emissions), *others, strict=True)
        return sum(losses), np.hstack(gradients), for_transitions

    def _parts(self, scores: np.ndarray) -> list[np.ndarray]:
        return np.split(scores, list(accumulate(self.sizes[:-1])), axis=1)

    def entities(
        self,
        messages: Sequence[Message],
        sentences: Sequence[Sequence[Subtoken]],
        scores: np.ndarray,
        crf: Crf,
        split_by_comma: bool | Mapping[str, bool],
    ) -> list[list[Entity]]:
        """Those of each message."""
        (emissions, *attribute_scores), lengths = self._parts(scores), list(map(len, sentences))
        best, marginals = crf.decode(emissions, np.array(lengths))
        chosen = np.maximum(best - 1, 0) // self.places
        by_type = marginals[:, 1:].reshape(len(best), -1, self.places)
        tags, confidences = best.tolist(), by_type[np.arange(len(best)), chosen].sum(axis=1).tolist()
        found: list[list[Entity]] = []
        for message, subtokens, first in zip(messages, sentences, accumulate([0, *lengths]), strict=False):
            found.append([])
            for kind, run in self._runs(tags[first : first + len(subtokens)]):
                name, text = self.types[kind], message.text
                splits = (
                    split_by_comma if isinstance(split_by_comma, bool) else split_by_comma.get(name, True)
                )
                for part in _between_commas(text, subtokens, run) if splits else [run]:
                    start, end = subtokens[part[0]].start, subtokens[part[-1]].end
                    rows = slice(first + part[0], first + part[-1] + 1)
                    entity = {"entity": name, "start": start, "end": end}
                    entity["confidence_entity"] = min(1.0, *confidences[rows])
                    for key, own_scores in zip(ATTRIBUTES, attribute_scores, strict=True):
                        entity |= self._choose(key, name, own_scores[rows])
                    found[-1].append(entity | {"value": text[start:end]})
        return found

    def _runs(self, tags: list[int]) -> list[tuple[int, list[int]]]:
        """The type and the subtokens of each entity."""
        runs: list[tuple[int, list[int]]] = []
        for number, tag in enumerate(tags):
            if tag != OUTSIDE:
                kind, place = divmod(tag - 1, self.places)
                if place in (_BEGIN, _UNIT):
                    runs.append((kind, []))
                runs[-1][1].append(number)
        return runs

    def _choose(self, key: str, name: str, scores: np.ndarray) -> Entity:
        choices = [number for number, (kind, _) in enumerate(self.attributes[key]) if kind == name]
        if not choices:
            return {}
        confidences = softmax(scores[:, choices].mean(axis=0))
        value = self.attributes[key][choices[confidences.argmax()]][1]
        return {} if value is None else {key: value, f"confidence_{key}": float(confidences.max())}


def _between_commas(text: str, subtokens: Sequence[Subtoken], run: list[int]) -> list[list[int]]:
    parts: list[list[int]] = [[]]
    for number in run:
        is_comma = subtokens[number].text in _COMMAS
        if is_comma or (
            parts[-1] and _COMMAS & set(text[subtokens[number - 1].end : subtokens[number].start])
        ):
            parts.append([])
        if not is_comma:
            parts[-1].append(number)
    return [part for part in parts if part]


def _warn(example: Message, entity: Entity, reason: str) -> None:
    covered = example.text[entity["start"] : entity["end"]]
    where = example.place or repr(example.text)
    logger.warning(
        "%s: The entity [%s](%s) is not learned, as it %s.", where, covered, entity["entity"], reason
    )


@dataclass(frozen=True)
class Sentences:
    """Messages as the models read them."""

    subtokens: Sequence[Sequence[Subtoken]]  # of each message
    token_counts: Sequence[int]
    tokens: list[Matrix]  # of each featurizer, [all tokens, width]
    mentions: Sequence[Sequence[Mention]] = field(default=(), kw_only=True)  # of each, for the linear models

    @cached_property
    def lengths(self) -> np.ndarray:
        return np.array(list(map(len, self.subtokens)))

    @cached_property
    def token_rows(self) -> list[int]:
        """Each subtoken's row in `tokens`, or -1."""
        firsts = accumulate(self.token_counts, initial=0)
        return [
            first + subtoken.token if subtoken.token >= 0 else -1
            for first, subtokens in zip(firsts, self.subtokens, strict=False)
            for subtoken in subtokens
        ]


@dataclass(frozen=True)
class TaggedSentences(Sentences):
    """What the taggers and the network train on."""

    origins: list[int]  # the numbers of the featurizers that gave `tokens`
    spans: Sequence[Sequence[TaggedSpan]]
    labels: np.ndarray  # NO_TARGET for an example that only has entities
    label_count: int
    scheme: TagScheme
