"""The neural half of the classifier: an encoder over the pieces, with heads for intents and entities."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from onmtlite.nlu.component import Arrays
from onmtlite.nlu.learning.frozen import FrozenNetwork
from onmtlite.nlu.learning.inputs import Inputs
from onmtlite.nlu.learning.lessons import Lessons
from onmtlite.nlu.learning.pieces import Piece
from onmtlite.nlu.learning.recipe import Plan, Shape
from onmtlite.nlu.learning.tags import Scheme
from onmtlite.nlu.message import Matrix


@dataclass(frozen=True)
class DeepModel:
    shape: Shape
    inputs: Inputs
    scheme: Scheme
    weights: Arrays

    @classmethod
    def fit(cls, lessons: Lessons, shape: Shape, plan: Plan, previous: Self | None) -> Self:
        from onmtlite.nlu.learning.corpus import Corpus
        from onmtlite.nlu.learning.fitting import fit

        inputs = Inputs.fit(lessons, previous.inputs if previous else None)
        corpus, scheme = Corpus(lessons, *inputs.matrices(lessons)), lessons.scheme
        start = previous.grown(inputs, scheme, lessons.label_count) if previous else {}
        return cls(shape, inputs, scheme, fit(corpus, shape, plan, start))

    def grown(self, inputs: Inputs, scheme: Scheme, label_count: int) -> dict[str, np.ndarray]:
        """The weights with room, marked by NaN, for new features and labels."""
        weights, old = dict(self.weights), self.scheme
        intents = [len(weights["intent.bias"])], [max(label_count, 1)]
        tags = [old.tag_count, 1], [scheme.tag_count, 1]
        sections = {
            "sparse": inputs.growth(self.inputs, dense=False),
            "dense": inputs.growth(self.inputs, dense=True),
            "intent.weight": intents,
            "intent.bias": intents,
            "hint": ([len(weights["hint"])], [label_count]),
            "emission.weight": (old.sizes, scheme.sizes),
            "emission.bias": (old.sizes, scheme.sizes),
            "transitions": tags,
        }
        weights |= {name: _grown(weights[name], *sizes) for name, sizes in sections.items()}
        return weights | {"transitions": _grown(weights["transitions"].T, *tags).T}

    @cached_property
    def network(self) -> FrozenNetwork:
        return FrozenNetwork(self.shape, self.weights)

    def states(self, pieces: Sequence[Piece], tokens: list[Matrix]) -> np.ndarray:
        """[pieces, width]"""
        return self.network.encode(
            self.inputs.embed(pieces, tokens, self.weights["sparse"], self.weights["dense"])
        )

    def state(self) -> tuple[dict[str, Any], Arrays]:
        parts = {
            "shape": asdict(self.shape),
            "inputs": self.inputs.to_json(),
            "scheme": self.scheme.to_json(),
        }
        return parts, self.weights

    @classmethod
    def restore(cls, state: dict[str, Any], arrays: Arrays) -> Self:
        inputs, scheme = Inputs.from_json(state["inputs"]), Scheme.from_json(state["scheme"])
        return cls(Shape(**state["shape"]), inputs, scheme, arrays)


def _grown(weight: np.ndarray, old_sizes: list[int], new_sizes: list[int]) -> np.ndarray:
    """Each section of rows keeps its start."""
    sections = [np.full((size, *weight.shape[1:]), np.nan, np.float32) for size in new_sizes]
    for section, old in zip(sections, np.split(weight, np.cumsum(old_sizes)), strict=False):
        section[: len(old)] = old[: len(section)]
    return np.concatenate(sections) if sections else weight
