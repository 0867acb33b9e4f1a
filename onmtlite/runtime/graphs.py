"""CUDA graphs: a step's kernels are recorded once, and then launched all at once without running Python.

A graph holds addresses and shapes. So its work may read only its arguments and tensors that stay where they
are, and may neither copy from the host nor read a value back.
"""

from collections.abc import Callable, Iterator
from copy import deepcopy
from threading import Lock
from typing import Any, NamedTuple, TypeVar

import torch
from pydantic import Field
from torch import Tensor

from onmtlite.options import Options

Outputs = TypeVar("Outputs")

_capturing = Lock()  # a process may capture only one graph at a time


class GraphOptions(Options):
    """Devices."""

    cuda_graphs: bool = Field(
        False,
        description="On a GPU, pad a Transformer's steps to a few shapes and replay them as CUDA graphs. "
        "This has not yet been run on one.",
    )


def has_graphs(device: torch.device) -> bool:
    return device.type == "cuda"


def bucket(size: int, per_octave: int, least: int = 1) -> int:
    """Round up to one of a few sizes: with 2 for each octave, to 8, 12, 16, 24, 32 and so on."""
    size = max(size, least)
    spacing = max((1 << size.bit_length() - 1) // per_octave, 1)
    return -(-size // spacing) * spacing


class Graphs:
    """A graph for each set of the arguments' shapes. They share their memory, as one runs at a time."""

    def __init__(self, device: torch.device) -> None:
        self._recorder = Recorder(device)
        self._by_shapes: dict[tuple[torch.Size, ...], _Graph | None] = {}

    def __call__(self, work: Callable[..., Outputs], *arguments: Any) -> Outputs:
        """`work(*arguments)`. The next call may overwrite the result.

        The first call with these shapes runs as usual, so that libraries set themselves up and compile.
        """
        tensors = list(_tensors_in(arguments))
        shapes = tuple(tensor.shape for tensor in tensors)
        if shapes not in self._by_shapes:
            outputs = self._recorder.warm_up(lambda: work(*arguments))
            self._by_shapes[shapes] = None
            return outputs
        if graph := self._by_shapes[shapes]:
            for own, tensor in zip(graph.inputs, tensors, strict=True):
                own.copy_(tensor)
        else:
            kept = deepcopy(arguments)
            inputs = list(_tensors_in(kept))
            graph = self._by_shapes[shapes] = _Graph(inputs, *self._recorder.capture(lambda: work(*kept)))
        graph.replay()
        return graph.outputs


class _Graph(NamedTuple):
    inputs: list[Tensor]
    replay: Callable[[], None]
    outputs: Any


class Recorder:
    """All that calls CUDA. Tests put one in its place that records and replays the CPU's operators."""

    def __init__(self, device: torch.device) -> None:
        self._stream = torch.cuda.Stream(device)  # the default stream cannot be captured
        self._first: torch.cuda.CUDAGraph | None = None

    def warm_up(self, work: Callable[[], Outputs]) -> Outputs:
        usual = torch.cuda.current_stream(self._stream.device)
        with _capturing, torch.cuda.stream(self._stream):
            self._stream.wait_stream(usual)
            try:
                return work()
            finally:
                usual.wait_stream(self._stream)

    def capture(self, work: Callable[[], Outputs]) -> tuple[Callable[[], None], Outputs]:
        """No kernel runs until the first result is called."""
        graph, pool = torch.cuda.CUDAGraph(), self._first.pool() if self._first else None
        # Other threads go on using CUDA meanwhile: the loader pins memory, and a server has other models.
        capture = torch.cuda.graph(graph, pool, self._stream, capture_error_mode="thread_local")
        with _capturing, torch.cuda.device(self._stream.device), capture:
            outputs = work()
        self._first = self._first or graph
        return graph.replay, outputs


def _tensors_in(value: object) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, tuple | list | dict):
        for part in value.values() if isinstance(value, dict) else value:
            yield from _tensors_in(part)
    elif hasattr(value, "__dict__"):
        yield from _tensors_in(vars(value))
