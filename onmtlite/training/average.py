"""A moving average of the trained weights, which is what gets validated and saved."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from pydantic import Field
from torch import Tensor, nn

from onmtlite.options import Options


class AverageOptions(Options):
    """Moving average."""

    average_decay: float = Field(
        0.0,
        ge=0,
        lt=1,
        description="Least weight of the newest step in the average, such as 0.0001; 0 is off.",
    )
    average_every: int = Field(1, gt=0, description="Update the average after every so many steps.")

    def idle(self) -> set[str]:
        return set() if self.average_decay else {"average_every"}


class MovingAverage:
    def __init__(self, options: AverageOptions, model: nn.Module) -> None:
        self._options = options
        self._current = {name: weight for name, weight in model.named_parameters() if weight.requires_grad}
        self.weights: dict[str, Tensor] = {}  # empty until its first update, and while it is off

    def start(self) -> None:
        """From the model's present weights."""
        if self._options.average_decay:
            self.weights = {name: weight.detach().clone() for name, weight in self._current.items()}

    @torch.no_grad()
    def update(self, step: int) -> None:
        if step % self._options.average_every:
            return
        if not self.weights:
            self.start()
        rate = max(self._options.average_decay, 1 - (step + 1) / (step + 10))
        for name, average in self.weights.items():
            average.lerp_(self._current[name], rate)

    @contextmanager
    def applied(self) -> Iterator[None]:
        """The model holds the average inside this block."""
        self._swap()
        try:
            yield
        finally:
            self._swap()

    def _swap(self) -> None:
        for name, average in self.weights.items():
            self.weights[name], self._current[name].data = self._current[name].data, average
