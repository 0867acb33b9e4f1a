"""From gradients to new weights: clipping, the learning rate and the optimizer's step."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import torch
from pydantic import Field
from torch import Tensor, nn

from onmtlite.options import Config, Options
from onmtlite.registry import Choice, optimizers, schedules

logger = logging.getLogger(__name__)

MOST_SKIPPED_UPDATES = 10
MOST_SKIPPED_WITH_SCALING = 40  # fp16 finds its loss scale by overflowing


class OptimizerOptions(Options):
    """Optimizer."""

    optim: str = Field("sgd", description="The optimizer.")
    max_grad_norm: float = Field(5.0, ge=0, description="Clip the gradient to this norm; 0 is off.")


class RateOptions(OptimizerOptions):
    """Learning rate."""

    learning_rate: float = Field(
        1.0, gt=0, description="Scaled by the schedule. Adam without noam wants about 0.001."
    )
    decay_method: str = Field("none", description="The schedule; none still has the step decay below.")


class ShardingOptions(Options):
    """Optimizer."""

    shard_optimizer: bool = Field(
        False, description="Each process keeps only its share of the optimizer's state."
    )


@dataclass(frozen=True)
class UpdaterSpec:
    options: RateOptions
    optimizer: Choice
    schedule: Choice
    is_default: bool = False  # nobody has chosen the optimizer or its rate

    @classmethod
    def read(cls, config: Config) -> Self:
        options = config.read(RateOptions)
        return cls(
            options,
            optimizers.choose(options.optim, config),
            schedules.choose(options.decay_method, config),
            is_default=not (config.source("optim") or config.source("learning_rate")),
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
        rows: Mapping[str, Tensor] | None = None,
    ) -> None:
        """Of a weight that is named in `rows`, only those rows are trained, and have optimizer state."""
        self.spec, self.is_sharded = spec, is_sharded
        self._weights = {name: weight for name, weight in model.named_parameters() if weight.requires_grad}
        self._rows = []
        for name, numbers in (rows or {}).items():
            whole = self._weights.pop(name)
            part = self._weights[f"{name}[{len(numbers)}]"] = nn.Parameter(whole.detach()[numbers])
            self._rows.append((whole, numbers, part))
        self._schedule = spec.schedule.build(width, last_step)
        device = next(model.parameters()).device
        self.skips = torch.zeros(2, dtype=torch.int64, device=device)  # in all, and in a row
        self._noted_skips = 0
        build: Any = partial(spec.optimizer.build, model)
        self._optimizer: Any
        if is_sharded:
            from torch.distributed.optim import ZeroRedundancyOptimizer  # slow to import

            self._optimizer = ZeroRedundancyOptimizer(list(self._weights.values()), build)
        else:
            self._optimizer = build([{"params": list(self._weights.values())}])
        self._own = self._optimizer.optim if is_sharded else self._optimizer  # has this process's state

    def learning_rate(self, step: int, spent: float = 0.0) -> float:
        return self.spec.options.learning_rate * self._schedule.at(step, spent)

    def peak_rate(self, until: int) -> float:
        """About the highest of the steps up to this one."""
        return max(self.learning_rate(round(until ** (power / 200))) for power in range(201))

    def describe(self, step: int, spent: float) -> str:
        options = self.spec.options
        schedule = "step decay" if options.decay_method == "none" else f"the {options.decay_method} schedule"
        return (
            f"{options.optim} with -learning_rate {options.learning_rate:g} and {schedule}, which gives "
            f"step {step} a rate of {self.learning_rate(step, spent):.3g}"
        )

    @torch.no_grad()
    def update(
        self,
        step: int,
        scaler: torch.amp.GradScaler | None = None,
        needs_gradient: bool = False,
        spent: float = 0.0,
    ) -> None:
        """Apply and clear the gradients, unless they are not finite or, with `needs_gradient`, all zero."""
        for whole, numbers, part in self._rows:
            part.copy_(whole[numbers])
            part.grad, whole.grad = None if whole.grad is None else whole.grad[numbers], None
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
        for whole, numbers, part in self._rows:
            whole[numbers] = part
        self.skips += skip
        self.skips[1] *= skip

    def divergence(self, step: int, scales_loss: bool = False) -> str:
        """Log the updates that were skipped since the last call. If training has diverged, say how."""
        skips, in_a_row = self.skips.tolist()
        if skips > self._noted_skips and not scales_loss:
            more = skips - self._noted_skips
            logger.warning("By step %d, %d more updates were not finite, and were skipped.", step, more)
        self._noted_skips = skips
        limit = MOST_SKIPPED_WITH_SCALING if scales_loss else MOST_SKIPPED_UPDATES
        return f"{in_a_row} updates in a row were not finite" if in_a_row >= limit else ""

    @torch.no_grad()
    def weights_are_finite(self) -> bool:
        extremes = [extreme for weight in self._weights.values() for extreme in weight.aminmax()]
        return bool(torch.stack(extremes).isfinite().all())

    def optimizer_state(self) -> dict[str, Tensor]:
        """This process's part of it, as WEIGHT.KEY."""
        return {
            f"{name}.{key}": tensor
            for name, weight in self._weights.items()
            for key, tensor in self._own.state.get(weight, {}).items()
        }

    def load_optimizer_state(self, tensors: Mapping[str, Tensor]) -> None:
        """What belongs to a frozen weight, or to another process's, is left out."""
        own = (weight for group in self._own.param_groups for weight in group["params"])
        numbers = {weight: number for number, weight in enumerate(own)}
        state: dict[int, dict[str, Tensor]] = {}
        for full_name, tensor in tensors.items():
            name, _, key = full_name.rpartition(".")
            if (weight := self._weights.get(name)) is not None and weight in numbers:
                state.setdefault(numbers[weight], {})[key] = tensor
        self._own.load_state_dict({**self._own.state_dict(), "state": state})
