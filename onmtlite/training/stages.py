"""Values that change at given steps of a run: OpenNMT-py's `_steps` lists."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Annotated, Self, TypeVar

from pydantic import Field, model_validator
from torch import nn

from onmtlite.models.layers.dropout import Dropout
from onmtlite.options import Options

Rate = Annotated[float, Field(ge=0, lt=1)]
Value = TypeVar("Value")


class StageOptions(Options):
    """Stages. `-dropout 0.3 0.1` is short for `-dropout 0.3 -later_dropout 0.1`, and so on."""

    accum_steps: list[int] = Field([0], description="Value i of -accum_count applies after step i of these.")
    later_accum_count: list[Annotated[int, Field(gt=0)]] = Field(
        [], description="The values after the first."
    )
    dropout_steps: list[int] = Field([0], description="The same for -dropout and -attention_dropout.")
    later_dropout: list[Rate] = Field([], description="The values after the first.")
    later_attention_dropout: list[Rate] = Field([], description="The values after the first.")
    dropout_after_epochs: int = Field(
        0, ge=0, description="Train without dropout for so many epochs, in which it only slows learning."
    )

    @model_validator(mode="after")
    def _lists_match(self) -> Self:
        for name, steps_name in (
            ("accum_count", "accum_steps"),
            ("dropout", "dropout_steps"),
            ("attention_dropout", "dropout_steps"),
        ):
            later, steps = getattr(self, f"later_{name}"), getattr(self, steps_name)
            if later and len(later) + 1 != len(steps):
                raise ValueError(f"-{name} has {len(later) + 1} values, so -{steps_name} needs as many")
            if later and any(earlier >= step for earlier, step in pairwise(steps)):
                raise ValueError(f"-{steps_name} must rise")
        return self

    def idle(self) -> set[str]:
        changes = {
            "accum_steps": self.later_accum_count,
            "dropout_steps": self.later_dropout + self.later_attention_dropout,
        }
        return {name for name, later in changes.items() if not later}

    def accum_count(self, first: int, step: int) -> int:
        return _at(step, self.accum_steps, self.later_accum_count) or first

    def set_dropout(self, model: nn.Module, step: int, epochs: int) -> None:
        """For the update with this number, which follows so many whole epochs."""
        plain, attention = (
            _at(step, self.dropout_steps, later)
            for later in (self.later_dropout, self.later_attention_dropout)
        )
        if plain is None and attention is None and not self.dropout_after_epochs:
            return
        for name, module in model.named_modules():
            rate = attention if name.endswith("attention_dropout") else plain
            if isinstance(module, Dropout):
                module.rate = module.rate if rate is None else rate
                module.is_paused = epochs < self.dropout_after_epochs


def _at(step: int, steps: Sequence[int], later: Sequence[Value]) -> Value | None:
    """None while the first value holds."""
    passed = [value for after, value in zip(steps[1:], later, strict=False) if step > after]
    return passed[-1] if passed else None
