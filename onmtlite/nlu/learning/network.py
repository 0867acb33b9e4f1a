"""The neural half of the classifier. Training and parsing run the same layers, in NumPy.

A layer returns its output and its `Backward`; a test compares those with torch's autograd.
Shapes: B sentences, N subtokens, D width, I intents, T scores of a subtoken (tags, then roles, then groups).
"""

from collections.abc import Callable
from dataclasses import asdict, dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any, Self

import numpy as np

from onmtlite.nlu.component import Arrays
from onmtlite.nlu.learning.encoders import Backward, Gradients, NetworkConfig, uniform
from onmtlite.nlu.learning.inputs import InputFeatures
from onmtlite.nlu.learning.tags import Sentences, TagScheme

Dropout = Callable[[np.ndarray], Any]  # the factors for an array

EMBEDDING_STD = 0.03


def _no_dropout(_: np.ndarray) -> int:
    return 1


@dataclass(frozen=True)
class Network:
    config: NetworkConfig
    inputs: InputFeatures
    scheme: TagScheme
    weights: Arrays

    def encode(self, batch: Sentences) -> np.ndarray:
        """[N, D]"""
        x = self.inputs.embed(batch, self.weights["sparse"], self.weights["dense"])
        return self._encoder(x, batch.lengths)[0]

    @cached_property
    def _encoder(self) -> Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, Backward]]:
        return self.config.encoder(self.config, self.weights)

    def intent_scores(
        self, states: np.ndarray, lengths: np.ndarray, dropout: Dropout = _no_dropout
    ) -> tuple[np.ndarray, Backward]:
        """[B, I], from each sentence's largest states."""
        ends = lengths.cumsum().tolist()
        pooled = np.array([np.maximum.reduce(states[start:end]) for start, end in pairwise([0, *ends])])
        kept = dropout(pooled)
        scores, through_linear = self._linear("intent", pooled * kept)

        def backward(for_scores: np.ndarray, gradients: Gradients) -> np.ndarray:
            for_pooled = through_linear(for_scores, gradients) * kept
            return for_pooled.repeat(lengths, axis=0) * (states == pooled.repeat(lengths, axis=0))

        return scores, backward

    def tag_scores(
        self, states: np.ndarray, lengths: np.ndarray, hints: np.ndarray, dropout: Dropout = _no_dropout
    ) -> tuple[np.ndarray, Backward]:
        """[N, T]. `hints` [B, I] is what the tagger is told of the intent."""
        x = states * (kept := dropout(states))
        mixed, through_mix = self._linear("mix", x)
        mixed += (hints @ self.weights["hint"]).repeat(lengths, axis=0)
        scores, through_emission = self._linear("emission", x + np.maximum(mixed, 0))

        def backward(for_scores: np.ndarray, gradients: Gradients) -> np.ndarray:
            for_sum = through_emission(for_scores, gradients)
            for_mixed = for_sum * (mixed > 0)
            gradients["hint"] = hints.repeat(lengths, axis=0).T @ for_mixed
            return (for_sum + through_mix(for_mixed, gradients)) * kept

        return scores, backward

    def _linear(self, name: str, x: np.ndarray) -> tuple[np.ndarray, Backward]:
        weight = self.weights[f"{name}.weight"]

        def backward(for_output: np.ndarray, gradients: Gradients) -> np.ndarray:
            gradients[f"{name}.weight"], gradients[f"{name}.bias"] = for_output.T @ x, for_output.sum(axis=0)
            return for_output @ weight

        return x @ weight.T + self.weights[f"{name}.bias"], backward

    @classmethod
    def untrained(
        cls,
        config: NetworkConfig,
        inputs: InputFeatures,
        scheme: TagScheme,
        intents: int,
        width: int,
        encoder_weights: Arrays,
        rng: np.random.Generator,
    ) -> Self:
        weights = {
            "sparse": EMBEDDING_STD
            * rng.standard_normal((inputs.width(False), config.input_size), np.float32),
            "dense": np.zeros((inputs.width(True), config.input_size), np.float32),
            "hint": np.zeros((intents, width), np.float32),
            "transitions": np.zeros_like(scheme.forbidden),
            **encoder_weights,
        }
        for name, size in {"intent": max(intents, 1), "mix": width, "emission": sum(scheme.sizes)}.items():
            weights[f"{name}.weight"] = uniform(rng, width, size, width)
            weights[f"{name}.bias"] = uniform(rng, width, size)
        return cls(config, inputs, scheme, weights)

    def start_from(self, old: Self) -> None:
        """Copy its weights. Those of new features and labels stay as they are."""
        tags = [old.scheme.tag_count, 1], [self.scheme.tag_count, 1]
        sections = {
            "sparse": self.inputs.growth(old.inputs, dense=False),
            "dense": self.inputs.growth(old.inputs, dense=True),
            "emission.weight": (old.scheme.sizes, self.scheme.sizes),
            "emission.bias": (old.scheme.sizes, self.scheme.sizes),
        }
        for name, weight in old.weights.items():
            if name == "transitions":
                self.weights[name][np.ix_(_places(*tags), _places(*tags))] = weight
            elif name in sections:
                self.weights[name][_places(*sections[name])] = weight
            else:
                self.weights[name][tuple(map(slice, weight.shape))] = weight

    def state(self) -> tuple[dict[str, Any], Arrays]:
        parts = {"inputs": self.inputs.to_json(), "scheme": self.scheme.to_json()}
        return {"shape": asdict(self.config), **parts}, self.weights

    @classmethod
    def restore(cls, state: dict[str, Any], arrays: Arrays) -> Self:
        inputs, scheme = InputFeatures.from_json(state["inputs"]), TagScheme.from_json(state["scheme"])
        return cls(NetworkConfig(**state["shape"]), inputs, scheme, arrays)


def _places(old_sizes: list[int], new_sizes: list[int]) -> list[int]:
    """Where the old rows are once each section has grown at its end."""
    firsts = np.cumsum([0, *new_sizes]).tolist()
    return [first + row for first, size in zip(firsts, old_sizes, strict=False) for row in range(size)]
