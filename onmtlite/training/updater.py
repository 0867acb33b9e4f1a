"""From gradients to new weights: clipping, the learning rate and the optimiser's step."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import torch
from pydantic import Field
from torch import Tensor, nn

from onmtlite.options import Options, Settings
from onmtlite.registry import Choice, optimizers, schedules


class OptimizerOptions(Options):
    """Optimiser."""

    optim: str = Field("sgd", description="The optimiser.")
    max_grad_norm: float = Field(5.0, ge=0, description="Scale down a larger gradient; 0 is off.")


class RateOptions(OptimizerOptions):
    """Learning rate."""

    learning_rate: float = Field(
        1.0, gt=0, description="Scaled by the schedule. Adam without noam wants about 0.001."
    )
    decay_method: str = Field("none", description="The schedule; none still has the step decay below.")


@dataclass(frozen=True)
class UpdaterSpec:
    options: RateOptions
    optimizer: Choice
    schedule: Choice

    @classmethod
    def read(cls, settings: Settings) -> Self:
        options = settings.read(RateOptions)
        return cls(
            options,
            optimizers.choose(options.optim, settings),
            schedules.choose(options.decay_method, settings),
        )

    def values(self) -> dict[str, Any]:
        return (
            self.options.model_dump()
            | self.optimizer.options.model_dump()
            | self.schedule.options.model_dump()
        )


class Updater:
    def __init__(self, spec: UpdaterSpec, model: nn.Module, width: int, last_step: int) -> None:
        self.spec = spec
        self._weights = dict(model.named_parameters())
        self._optimizer: torch.optim.Optimizer = spec.optimizer.build(model)
        self._schedule = spec.schedule.build(width, last_step)

    def learning_rate(self, step: int) -> float:
        return self.spec.options.learning_rate * self._schedule(step)

    def update(self, step: int) -> bool:
        """Apply and clear the gradients. If they are not finite, only clear them and return false."""
        weights = [weight for weight in self._weights.values() if weight.grad is not None]
        norm = nn.utils.get_total_norm([weight.grad for weight in weights if weight.grad is not None])
        is_finite = bool(norm.isfinite())
        if is_finite:
            if 0 < self.spec.options.max_grad_norm < norm:
                nn.utils.clip_grads_with_norm_(weights, self.spec.options.max_grad_norm, norm)
            for group in self._optimizer.param_groups:
                group["lr"] = self.learning_rate(step)
            self._optimizer.step()
        self._optimizer.zero_grad()
        return is_finite

    def moments(self) -> dict[str, Tensor]:
        """The optimiser's state, under the names of the weights."""
        return {
            f"{name}.{key}": moment
            for name, weight in self._weights.items()
            for key, moment in self._optimizer.state.get(weight, {}).items()
        }

    def load_moments(self, moments: Mapping[str, Tensor]) -> None:
        groups = self._optimizer.param_groups
        numbers = {
            weight: n for n, weight in enumerate(weight for group in groups for weight in group["params"])
        }
        state: dict[int, dict[str, Tensor]] = {}
        for full_name, moment in moments.items():
            name, _, key = full_name.rpartition(".")
            state.setdefault(numbers[self._weights[name]], {})[key] = moment
        self._optimizer.load_state_dict({**self._optimizer.state_dict(), "state": state})
