"""How long a run lasts: in steps, in minutes, or for one pass."""

import time
from typing import Any

from pydantic import Field, model_validator

from onmtlite.options import Options
from onmtlite.training.parallel.process_group import ProcessGroup


class DurationOptions(Options):
    """Training."""

    train_steps: int = Field(
        100000, ge=0, description="Stop at this update, counted from the first run's start; 0 is never."
    )
    train_minutes: float = Field(
        0.0,
        ge=0,
        description="Stop after this long instead, resumed runs included; with -train_steps, at the earlier.",
    )
    single_pass: bool = Field(False, description="Go through the data once instead.")

    @model_validator(mode="before")
    @classmethod
    def _minutes_replace_default_steps(cls, values: dict[str, Any]) -> dict[str, Any]:
        return {"train_steps": 0} | values if values.get("train_minutes") else values

    def idle(self) -> set[str]:
        return {"train_steps"} if self.single_pass and self.train_steps else set()

    @property
    def last_step(self) -> int:
        """0 if the run has none."""
        return 0 if self.single_pass else self.train_steps

    def is_over(self, step: int, seconds: float) -> bool:
        return 0 < self.last_step <= step or 0 < 60 * self.train_minutes <= seconds


class Clock:
    """The time that a run with -train_minutes has used. Without that option it stands at 0."""

    def __init__(self, minutes: float) -> None:
        self._budget = 60 * minutes
        self.seconds = 0.0  # at the last tick, and the same on all ranks
        self._last_tick: float | None = None
        self._last_interval = 0.0

    @property
    def spent(self) -> float:
        """The share of the budget."""
        return min(self.seconds / self._budget, 1) if self._budget else 0.0

    def tick(self, group: ProcessGroup) -> bool:
        """Call before each update. True if there is no time for another after it."""
        if not self._budget:
            return False
        now = time.monotonic()
        interval = group.highest(round(1e6 * (now - (self._last_tick or now)))) / 1e6
        # One of two intervals may hold a validation or a save, which is no guide to the next update.
        update = min(interval, self._last_interval)
        self._last_tick, self._last_interval = now, interval
        self.seconds += interval
        return self.seconds + 2 * update >= self._budget

    def run_out(self) -> None:
        """So that the last checkpoint is known to be the end."""
        self.seconds = max(self.seconds, self._budget)
