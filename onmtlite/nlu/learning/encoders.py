"""The network's encoder: the default LSTM in NumPy, or any of the toolkit's in torch.

Importing torch takes longer than training on a small project, and several times as long as a first parse.
Shapes: N subtokens of all sentences laid end to end, E input width, H width of one direction.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from onmtlite.errors import UserError, suggestion
from onmtlite.nlu.component import Arrays
from onmtlite.nlu.learning.numerics import StepOrder
from onmtlite.options import Config
from onmtlite.registry import encoders

Gradients = dict[str, np.ndarray]  # by the names of the weights
# From the gradient of a layer's output to that of its input. It adds those of its weights to the dict.
Backward = Callable[[np.ndarray, Gradients], np.ndarray]

PREFIX = "encoder."
_MAX_WIDTH = 4096
# Output, input, forget and candidate. The first three are sigmoids; the last three feed the cell.
_GATES = [3, 0, 1, 2]
_GATE_SCALES = np.array([0.5, 0.5, 0.5, 1], "f").reshape(4, 1, 1, 1)  # sigmoid(x) = (tanh(x / 2) + 1) / 2


@dataclass(frozen=True)
class NetworkConfig:
    encoder_type: str  # a name in the registry of encoders
    encoder_options: dict[str, Any]
    input_size: int
    dropout: float

    @property
    def encoder(self) -> "type[LstmEncoder | TorchEncoder]":
        """Options that are wrong go to the toolkit's encoder too, which explains them."""
        others = {"rnn_type": "LSTM", **self.encoder_options, "dropout": 0}  # which acts only between layers
        width = others.pop("enc_hid_size", None)
        is_plain = self.encoder_type == "brnn" and others == {
            "rnn_type": "LSTM",
            "enc_layers": 1,
            "dropout": 0,
        }
        return LstmEncoder if is_plain and width in range(2, _MAX_WIDTH, 2) else TorchEncoder


class LstmEncoder:
    """One bidirectional layer, with both directions in each matmul. Its weights are named like `brnn`'s."""

    def __init__(self, config: NetworkConfig, weights: Arrays) -> None:
        def by_gate(name: str) -> np.ndarray:
            both = np.stack([weights[own] for own in self._names(name)])
            return both.reshape(2, 4, both.shape[1] // 4, -1).swapaxes(0, 1)[_GATES]

        self._weights = by_gate("weight_ih"), by_gate("weight_hh")  # [4, 2, H, E or H]
        # Copied, as BLAS multiplies small matrices several times as fast if neither is transposed.
        self._from_input, self._from_state, self._bias = (
            np.multiply(own.swapaxes(2, 3), _GATE_SCALES, order="C")
            for own in (*self._weights, by_gate("bias_ih") + by_gate("bias_hh"))
        )

    @staticmethod
    def _names(name: str) -> list[str]:
        return [f"{PREFIX}layers.{direction}.cell.{name}_l0" for direction in (0, 1)]

    @classmethod
    @contextmanager
    def training(
        cls, config: NetworkConfig, rng: np.random.Generator, threads: int
    ) -> Iterator[tuple[int, Arrays, Callable[[], "LstmEncoder"]]]:
        """Its width, its new weights, and what gives the encoder as those are now."""
        half = int(config.encoder_options["enc_hid_size"]) // 2
        shapes = {"weight_ih": [config.input_size], "weight_hh": [half], "bias_ih": [], "bias_hh": []}
        weights = {
            name: uniform(rng, half, 4 * half, *shape)
            for kind, shape in shapes.items()
            for name in cls._names(kind)
        }
        yield 2 * half, weights, lambda: cls(config, weights)

    def __call__(self, x: np.ndarray, lengths: np.ndarray) -> tuple[np.ndarray, Backward]:
        order, half = StepOrder(lengths), self._from_state.shape[2]
        rows, directions = np.stack([order.rows, order.reversed_rows], axis=1), np.arange(2)
        inputs = x[rows].swapaxes(0, 1)  # [2, N, E]
        # A step of one gate is contiguous, which NumPy works through fastest.
        gates, recurrent = (np.empty((4, size, 2, half), x.dtype) for size in (len(x), len(lengths)))
        np.matmul(inputs, self._from_input, out=gates.swapaxes(1, 2))
        gates += self._bias.swapaxes(1, 2)
        cells, squashed, states = np.empty((3, len(x), 2, half), x.dtype)
        emit, keep, forget, candidate = gates
        for now, before in order.steps:
            own, sigmoids = gates[:, now], gates[:3, now]
            if before:
                added = recurrent[:, : own.shape[1]]
                np.matmul(states[before].swapaxes(0, 1), self._from_state, out=added.swapaxes(1, 2))
                own += added
            np.tanh(own, out=own)
            sigmoids *= 0.5
            sigmoids += 0.5
            cell = np.multiply(keep[now], candidate[now], out=cells[now])
            if before:
                cell += forget[now] * cells[before]
            np.multiply(emit[now], np.tanh(cell, out=squashed[now]), out=states[now])
        outputs = np.empty_like(states)
        outputs[rows, directions] = states

        def backward(for_outputs: np.ndarray, gradients: Gradients) -> np.ndarray:
            for_states, for_cells = for_outputs.reshape(-1, 2, half)[rows, directions], np.zeros_like(cells)
            (from_input, from_state), later = self._weights, slice(len(lengths), None)
            # First the slopes, for all steps at once: of the state for the output gate, else of the cell.
            for_gates, through_state, added = 1 - gates, emit - states * squashed, keep * candidate
            for_gates[0] *= states
            for_gates[1] *= added
            for_gates[2, : len(lengths)] = 0
            for_gates[2, later] *= forget[later] * cells[order.previous]
            for_gates[3] *= keep + added
            for now, before in reversed(order.steps):
                for_state, for_cell, own = for_states[now], for_cells[now], for_gates[:, now]
                for_cell += for_state * through_state[now]
                own[0] *= for_state
                own[1:] *= for_cell
                if before:
                    parts = recurrent[:, : own.shape[1]]
                    np.matmul(own.swapaxes(1, 2), from_state, out=parts.swapaxes(1, 2))
                    for_states[before] += parts.sum(axis=0)
                    np.multiply(for_cell, forget[now], out=for_cells[before])
            by_unit, for_bias = for_gates.transpose(0, 2, 3, 1), for_gates.sum(axis=1)  # [4, 2, H, N]
            for_weights = {
                "weight_ih": by_unit @ inputs,
                "weight_hh": by_unit[..., later] @ states[order.previous].swapaxes(0, 1),
                "bias_ih": for_bias,
                "bias_hh": for_bias,
            }
            for kind, own in for_weights.items():
                for direction, name in enumerate(self._names(kind)):
                    gradients[name] = np.concatenate(own[np.argsort(_GATES), direction])
            for_inputs = np.empty_like(inputs)
            for_inputs[directions[:, None], rows.T] = (for_gates.swapaxes(1, 2) @ from_input).sum(axis=0)
            return for_inputs[0] + for_inputs[1]

        return outputs.reshape(len(x), -1), backward


class TorchEncoder:
    """An encoder of the registry. While it trains, it shares its weights' memory with NumPy's optimizer."""

    def __init__(self, config: NetworkConfig, weights: Arrays | None) -> None:
        import torch

        choice = encoders.choose(config.encoder_type, Config(config.encoder_options))
        known = {*type(choice.options).model_fields, "dropout", "enc_layers"}
        if unknown := next((name for name in config.encoder_options if name not in known), None):
            raise UserError(
                f"The encoder {config.encoder_type} has no option {unknown}.{suggestion(unknown, known)}"
            )
        self._module = choice.build(config.input_size).train(weights is None)
        if weights:
            own = {name: torch.tensor(weights[PREFIX + name]) for name in self._module.state_dict()}
            self._module.load_state_dict(own)

    @classmethod
    @contextmanager
    def training(
        cls, config: NetworkConfig, rng: np.random.Generator, threads: int
    ) -> Iterator[tuple[int, Arrays, Callable[[], "TorchEncoder"]]]:
        """Fixes the seed and the threads, which decide the order of sums, and gives the caller's back."""
        import torch

        from onmtlite.runtime.devices import limit_kernel_caches

        limit_kernel_caches()
        callers_threads = torch.get_num_threads()
        torch.set_num_threads(threads)
        try:
            with torch.random.fork_rng(devices=[]):
                torch.default_generator.manual_seed(int(rng.integers(1 << 62)))
                module = (encoder := cls(config, None))._module
                weights = {PREFIX + name: weight.numpy() for name, weight in module.state_dict().items()}
                yield module.memory_shape.size, weights, lambda: encoder
        finally:
            torch.set_num_threads(callers_threads)

    def __call__(self, x: np.ndarray, lengths: np.ndarray) -> tuple[np.ndarray, Backward]:
        import torch

        from onmtlite.batch import Layout, Packed

        with torch.set_grad_enabled(self._module.training):
            inputs = torch.from_numpy(x).requires_grad_()
            states = self._module(Packed(inputs, Layout(lengths, torch.device("cpu")))).states

        def backward(for_states: np.ndarray, gradients: Gradients) -> np.ndarray:
            self._module.zero_grad()
            states.backward(torch.from_numpy(for_states))
            for name, weight in self._module.named_parameters(PREFIX.rstrip(".")):
                if weight.grad is not None:
                    gradients[name] = weight.grad.numpy()
            return np.asarray(inputs.grad)

        return states.detach().numpy(), backward


def uniform(rng: np.random.Generator, fan_in: int, *shape: int) -> np.ndarray:
    """As torch initialises its linear and recurrent layers."""
    return rng.uniform(-(fan_in**-0.5), fan_in**-0.5, shape).astype(np.float32)
