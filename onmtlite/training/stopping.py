"""Which validation was the best, and when to give up waiting for a better one."""

from collections.abc import Mapping
from typing import Literal

from pydantic import Field

from onmtlite.io.container import Header
from onmtlite.options import Options
from onmtlite.scoring.metrics import MetricName

_LOWER_IS_BETTER = {"ppl", "TER"}


class StoppingOptions(Options):
    """Validation."""

    early_stopping: int = Field(
        0,
        ge=0,
        description="Stop after this many validations without a better one, saving each best; 0 is off.",
    )
    early_stopping_criteria: list[Literal["ppl", "accuracy", MetricName]] = Field(
        ["ppl", "accuracy"], min_length=1, description="A validation is better only if all of these improve."
    )


class History:
    """The validations so far. It is plain data, so that a resumed run keeps its patience."""

    def __init__(self, options: StoppingOptions, records: list[Header]) -> None:
        self.options = options
        self.records: list[Header] = []
        self.best: Header | None = None
        self._failures = 0
        for record in records:
            self.add(record)

    def beats(self, scores: Mapping[str, float], rival: Mapping[str, float] | None) -> bool:
        return rival is None or all(
            scores[name] < rival[name] if name in _LOWER_IS_BETTER else scores[name] > rival[name]
            for name in self.options.early_stopping_criteria
        )

    def add(self, record: Header) -> None:
        self.records.append(record)
        if not set(self.options.early_stopping_criteria) <= set(record):
            return  # from before a resume that changed the criteria
        if self.beats(record, self.best):
            self.best, self._failures = record, 0
        else:
            self._failures += 1

    @property
    def patience(self) -> int | None:
        """Validations left before the run stops, if it is to stop early at all."""
        return max(self.options.early_stopping - self._failures, 0) if self.options.early_stopping else None
