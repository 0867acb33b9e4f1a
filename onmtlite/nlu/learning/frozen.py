"""A trained network in NumPy, so that parsing with the default encoder never waits for torch to load."""

from collections.abc import Callable, Mapping

import numpy as np

from onmtlite.nlu.learning.recipe import Shape

Encode = Callable[[np.ndarray], np.ndarray]  # one sentence's [N, E] → [N, D]

_GATE_SCALES = np.array([0.5, 0.5, 1, 0.5], np.float32)


class FrozenNetwork:
    def __init__(self, shape: Shape, weights: Mapping[str, np.ndarray]) -> None:
        self.weights = weights
        own = {name.removeprefix("encoder."): x for name, x in weights.items() if name.startswith("encoder.")}
        is_lstm = shape.encoder_type == "brnn" and shape.encoder_options.get("rnn_type", "LSTM") == "LSTM"
        self.encode = _BidirectionalLstm(own) if is_lstm else torch_encoder(shape, own)

    def intent_scores(self, states: np.ndarray) -> np.ndarray:
        return self._linear("intent", states.max(axis=0))

    def piece_scores(self, states: np.ndarray, hints: np.ndarray) -> np.ndarray:
        mixed = self._linear("mix", states) + hints @ self.weights["hint"]
        return self._linear("emission", states + np.maximum(mixed, 0))

    def _linear(self, name: str, x: np.ndarray) -> np.ndarray:
        return x @ self.weights[f"{name}.weight"].T + self.weights[f"{name}.bias"]


class _BidirectionalLstm:
    """The `brnn` encoder, with both directions in each product."""

    def __init__(self, weights: Mapping[str, np.ndarray]) -> None:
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
                news = gates[..., 2 * width : 3 * width]
                shares = 0.5 * gates + 0.5  # a sigmoid that cannot overflow
                cell = shares[..., width : 2 * width] * cell + shares[..., :width] * news
                outputs[:, position, None] = state = shares[..., 3 * width :] * np.tanh(cell)
            x = np.concatenate([outputs[0], outputs[1, ::-1]], axis=1)
        return x


def torch_encoder(shape: Shape, weights: Mapping[str, np.ndarray]) -> Encode:
    import torch

    from onmtlite.batch import Layout, Packed
    from onmtlite.nlu.learning.network import build_encoder

    encoder = build_encoder(shape).eval()
    encoder.load_state_dict({name: torch.tensor(weight) for name, weight in weights.items()})

    @torch.inference_mode()
    def encode(x: np.ndarray) -> np.ndarray:
        return encoder(Packed(torch.from_numpy(x), Layout([len(x)], torch.device("cpu")))).states.numpy()

    return encode
