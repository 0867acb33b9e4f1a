"""The neural half of the classifier, as it is stored and as it parses.

`network.py` trains it in torch. Parsing repeats its forward pass in NumPy, because importing torch takes
several times as long as everything else before a first parse. A test holds the two together.
"""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from onmtlite.nlu.component import Arrays, unprefixed
from onmtlite.nlu.learning.inputs import InputFeatures
from onmtlite.nlu.learning.subtokens import Subtoken
from onmtlite.nlu.learning.tags import TaggedSentences, TagScheme
from onmtlite.nlu.message import Matrix

Encode = Callable[[np.ndarray], np.ndarray]  # one sentence's [N, E] → [N, D]

_GATE_SCALES = np.array([0.5, 0.5, 1, 0.5], np.float32)


@dataclass(frozen=True)
class NetworkConfig:
    encoder_type: str  # a name in the registry of encoders
    encoder_options: dict[str, Any]
    input_size: int
    dropout: float


@dataclass(frozen=True)
class FitSettings:
    title: str  # for the log
    max_epochs: int
    epoch_fraction: float = 1.0
    rate_factor: float = 1.0
    seed: int = 0
    threads: int = 1


@dataclass(frozen=True)
class NeuralModel:
    config: NetworkConfig
    inputs: InputFeatures
    scheme: TagScheme
    weights: Arrays

    @classmethod
    def fit(
        cls, data: TaggedSentences, config: NetworkConfig, settings: FitSettings, previous: Self | None
    ) -> Self:
        from onmtlite.nlu.learning.training import AugmentedBatches, fit

        inputs = InputFeatures.fit(data, previous.inputs if previous else None)
        examples, scheme = AugmentedBatches(data, *inputs.matrices(data)), data.scheme
        start = previous.grown(inputs, scheme, data.label_count) if previous else {}
        return cls(config, inputs, scheme, fit(examples, config, settings, start))

    def grown(self, inputs: InputFeatures, scheme: TagScheme, label_count: int) -> dict[str, np.ndarray]:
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

    def encode(self, subtokens: Sequence[Subtoken], tokens: list[Matrix]) -> np.ndarray:
        """[subtokens, width]"""
        return self.encoder(
            self.inputs.embed(subtokens, tokens, self.weights["sparse"], self.weights["dense"])
        )

    @cached_property
    def encoder(self) -> Encode:
        config, weights = self.config, unprefixed("encoder", self.weights)
        is_lstm = config.encoder_type == "brnn" and config.encoder_options.get("rnn_type", "LSTM") == "LSTM"
        return _BidirectionalLstm(weights) if is_lstm else _torch_encoder(config, weights)

    def intent_scores(self, states: np.ndarray) -> np.ndarray:
        return self._linear("intent", states.max(axis=0))

    def tag_scores(self, states: np.ndarray, hints: np.ndarray) -> np.ndarray:
        mixed = self._linear("mix", states) + hints @ self.weights["hint"]
        return self._linear("emission", states + np.maximum(mixed, 0))

    def _linear(self, name: str, x: np.ndarray) -> np.ndarray:
        return x @ self.weights[f"{name}.weight"].T + self.weights[f"{name}.bias"]

    def state(self) -> tuple[dict[str, Any], Arrays]:
        parts = {"inputs": self.inputs.to_json(), "scheme": self.scheme.to_json()}
        return {"shape": asdict(self.config), **parts}, self.weights

    @classmethod
    def restore(cls, state: dict[str, Any], arrays: Arrays) -> Self:
        inputs, scheme = InputFeatures.from_json(state["inputs"]), TagScheme.from_json(state["scheme"])
        return cls(NetworkConfig(**state["shape"]), inputs, scheme, arrays)


def _grown(weight: np.ndarray, old_sizes: list[int], new_sizes: list[int]) -> np.ndarray:
    """Each section of rows keeps its start."""
    sections = [np.full((size, *weight.shape[1:]), np.nan, np.float32) for size in new_sizes]
    for section, old in zip(sections, np.split(weight, np.cumsum(old_sizes)), strict=False):
        section[: len(old)] = old[: len(section)]
    return np.concatenate(sections) if sections else weight


class _BidirectionalLstm:
    """The `brnn` encoder, with both directions in each matmul."""

    def __init__(self, weights: Arrays) -> None:
        def both(layer: int, name: str) -> np.ndarray:
            ways = np.stack([weights[f"layers.{2 * layer + way}.cell.{name}_l0"].T for way in (0, 1)])
            # The three sigmoids' parts are halved, so that one tanh serves all four gates.
            return np.ascontiguousarray(ways * np.repeat(_GATE_SCALES, ways.shape[-1] // 4))

        depth = sum(name.endswith("weight_ih_l0") for name in weights) // 2
        self._layers = [
            (
                both(layer, "weight_ih"),
                both(layer, "weight_hh"),
                both(layer, "bias_ih") + both(layer, "bias_hh"),
            )
            for layer in range(depth)
        ]

    def __call__(self, x: np.ndarray) -> np.ndarray:
        for from_input, from_state, bias in self._layers:
            width = from_state.shape[1]
            inputs = np.stack([x, x[::-1]]) @ from_input + bias[:, None]  # [2, N, 4 × width]
            outputs = np.empty((2, len(x), width), np.float32)
            state = cell = np.zeros((2, 1, width), np.float32)
            for position in range(len(x)):
                gates = np.tanh(inputs[:, position, None] + state @ from_state)
                candidate = gates[..., 2 * width : 3 * width]
                sigmoids = 0.5 * gates + 0.5  # this form cannot overflow
                cell = sigmoids[..., width : 2 * width] * cell + sigmoids[..., :width] * candidate
                outputs[:, position, None] = state = sigmoids[..., 3 * width :] * np.tanh(cell)
            x = np.concatenate([outputs[0], outputs[1, ::-1]], axis=1)
        return x


def _torch_encoder(config: NetworkConfig, weights: Arrays) -> Encode:
    import torch

    from onmtlite.batch import Layout, Packed
    from onmtlite.nlu.learning.network import build_encoder

    encoder = build_encoder(config).eval()
    encoder.load_state_dict({name: torch.tensor(weight) for name, weight in weights.items()})

    @torch.inference_mode()
    def encode(x: np.ndarray) -> np.ndarray:
        return encoder(Packed(torch.from_numpy(x), Layout([len(x)], torch.device("cpu")))).states.numpy()

    return encode
