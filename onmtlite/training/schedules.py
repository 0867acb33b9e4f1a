"""The schedules that `-decay_method` names. Each gives the factor on `-learning_rate` at a step."""

import logging

from pydantic import Field

from onmtlite import options
from onmtlite.registry import schedules

__all__ = ["Schedule"]

logger = logging.getLogger(__name__)


class StepDecayOptions(options.Options):
    """Learning rate."""

    learning_rate_decay: float = Field(
        0.5, gt=0, description="For none and noamwd: the factor of each decay."
    )
    start_decay_steps: int = Field(50000, ge=0, description="The step of the first such decay.")
    decay_steps: int = Field(10000, gt=0, description="Steps between such decays.")

    def decay(self, step: int) -> float:
        decays = max(step - self.start_decay_steps + self.decay_steps, 0) // self.decay_steps
        return self.learning_rate_decay**decays


class WarmupOptions(options.Options):
    """Learning rate."""

    warmup_steps: int = Field(4000, gt=0, description="Steps over which the rate rises (not for none).")

    def noam(self, step: int, width: int) -> float:
        return width**-0.5 * min(step**-0.5, step * self.warmup_steps**-1.5)


class Schedule:
    """Built from (options, the decoder's width, the run's last step or 0 if it has none)."""

    class Options(options.Options):
        pass

    needs_end = False  # true if it must know when the run ends

    def __init__(self, options: Options, width: int, last_step: int) -> None:
        self.options = options
        self.width = width
        self.last_step = last_step

    def __call__(self, step: int) -> float:
        """Steps count from 1."""
        raise NotImplementedError

    def at(self, step: int, spent: float) -> float:
        """The same, knowing the share of -train_minutes that is spent (0 without that option)."""
        return self(step)


@schedules.register("none")
class StepDecay(Schedule):
    class Options(Schedule.Options, StepDecayOptions):
        pass

    options: Options

    def __call__(self, step: int) -> float:
        return self.options.decay(step)


@schedules.register("noam")
class Noam(Schedule):
    class Options(Schedule.Options, WarmupOptions):
        pass

    options: Options

    def __call__(self, step: int) -> float:
        return self.options.noam(step, self.width)


@schedules.register("noamwd")
class NoamWithDecay(Schedule):
    class Options(Schedule.Options, WarmupOptions, StepDecayOptions):
        pass

    options: Options

    def __call__(self, step: int) -> float:
        return self.options.noam(step, self.width) * self.options.decay(step)


@schedules.register("rsqrt")
class InverseSquareRoot(Schedule):
    class Options(Schedule.Options, WarmupOptions):
        pass

    options: Options

    def __call__(self, step: int) -> float:
        return max(step, self.options.warmup_steps) ** -0.5


@schedules.register("linear")
class LinearDecay(Schedule):
    """Up to the full rate over the warm-up, then down in a straight line, to end with the run."""

    class Options(Schedule.Options, WarmupOptions):
        pass

    options: Options

    needs_end = True

    def __init__(self, options: Options, width: int, last_step: int) -> None:
        if options.warmup_steps >= last_step > 0:
            logger.warning(
                "The run ends within -warmup_steps %d, so its rate never falls.", options.warmup_steps
            )
        super().__init__(options, width, last_step)

    def __call__(self, step: int) -> float:
        warmup = self.options.warmup_steps
        if step <= warmup or not self.last_step:
            return min(step / warmup, 1)
        return (self.last_step + 1 - step) / (self.last_step + 1 - warmup)

    def at(self, step: int, spent: float) -> float:
        return min(self(step), 1 - spent)


@schedules.register("wsd")
class WarmupStableDecay(Schedule):
    """Up over the warm-up, level, then down in a straight line over the last part of the run."""

    class Options(Schedule.Options, WarmupOptions):
        """Learning rate."""

        decay_share: float = Field(
            0.5, gt=0, le=1, description="For wsd: the last share of the run, over which the rate falls to 0."
        )

    options: Options

    needs_end = True

    def __call__(self, step: int) -> float:
        return self.at(step, 0.0)

    def at(self, step: int, spent: float) -> float:
        done = max(spent, (step - 1) / self.last_step if self.last_step else 0)
        return min(step / self.options.warmup_steps, 1, (1 - done) / self.options.decay_share)
