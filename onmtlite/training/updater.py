"""From gradients to new weights: clipping, the learning rate and the optimiser's step."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import torch
from pydantic import Field
from torch import Tensor, nn

from onmtlite.options import Config, Options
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


class ShardingOptions(Options):
    """Optimiser."""

    shard_optimizer: bool = Field(
        False, description="Each process keeps only its share of the optimiser's state."
    )


@dataclass(frozen=True)
class UpdaterSpec:
    options: RateOptions
    optimizer: Choice
    schedule: Choice

    @classmethod
    def read(cls, config: Config) -> Self:
        options = config.read(RateOptions)
        return cls(
            options,
            optimizers.choose(options.optim, config),
            schedules.choose(options.decay_method, config),
        )

    def values(self) -> dict[str, Any]:
        return (
            self.options.model_dump()
            | self.optimizer.options.model_dump()
            | self.schedule.options.model_dump()
        )


class Updater:
    def __init__(
        self,
        spec: UpdaterSpec,
        model: nn.Module,
        width: int,
        last_step: int,
        is_sharded: bool = False,
    ) -> None:
        self.spec, self.is_sharded = spec, is_sharded
        self._weights = dict(model.named_parameters())
        self._schedule = spec.schedule.build(width, last_step)
        device = next(model.parameters()).device
        self.skips = torch.zeros(2, dtype=torch.int64, device=device)  # in all, and in a row
        build: Any = partial(spec.optimizer.build, model)
        self._optimizer: Any
        if is_sharded:
            from torch.distributed.optim import ZeroRedundancyOptimizer  # slow to import

            self._optimizer = ZeroRedundancyOptimizer(list(self._weights.values()), build)
        else:
            self._optimizer = build([{"params": list(self._weights.values())}])
        self._own = self._optimizer.optim if is_sharded else self._optimizer  # has this process's moments

    def learning_rate(self, step: int, spent: float = 0.0) -> float:
        return self.spec.options.learning_rate * self._schedule.at(step, spent)

    def update(
        self,
        step: int,
        scaler: torch.amp.GradScaler | None = None,
        needs_gradient: bool = False,
        spent: float = 0.0,
    ) -> None:
        """Apply and clear the gradients, unless they are not finite or, with `needs_gradient`, all zero."""
        weights = [weight for weight in self._weights.values() if weight.grad is not None]
        if scaler:
            scaler.unscale_(self._optimizer)
        norm = nn.utils.get_total_norm([weight.grad for weight in weights if weight.grad is not None])
        skip = ~norm.isfinite() | ((norm == 0) & needs_gradient)
        limit = self.spec.options.max_grad_norm
        if limit and not (norm.is_cpu and norm <= limit):
            nn.utils.clip_grads_with_norm_(weights, limit, norm)
        for group in self._optimizer.param_groups:
            group["lr"] = self.learning_rate(step, spent)
        if getattr(self._own, "_step_supports_amp_scaling", False):
            self._own.found_inf = skip.float()  # a fused step skips itself, so a GPU need not be waited for
            self._optimizer.step()
        elif not skip:
            self._optimizer.step()
        self._optimizer.zero_grad()
        self.skips += skip
        self.skips[1] *= skip

    def moments(self) -> dict[str, Tensor]:
        """This process's part of the optimiser's state, under the names of the weights."""
        return {
            f"{name}.{key}": moment
            for name, weight in self._weights.items()
            for key, moment in self._own.state.get(weight, {}).items()
        }

    def load_moments(self, moments: Mapping[str, Tensor]) -> None:
        own = (weight for group in self._own.param_groups for weight in group["params"])
        numbers = {weight: number for number, weight in enumerate(own)}
        state: dict[int, dict[str, Tensor]] = {}
        for full_name, moment in moments.items():
            name, _, key = full_name.rpartition(".")
            weight = self._weights[name]
            if moment.dim() and 1 < len(moment) < len(weight):  # the vocabulary has grown
                moment = torch.cat(
                    [moment, moment.mean(dim=0).expand(len(weight) - len(moment), *moment.shape[1:])]
                )
            if weight in numbers:
                state.setdefault(numbers[weight], {})[key] = moment
        self._own.load_state_dict({**self._own.state_dict(), "state": state})
