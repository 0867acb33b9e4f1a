"""What the translator needs from whatever runs the search, and the options that choose it."""

from collections.abc import Callable, Iterator, Sequence
from typing import Literal, Protocol, Self, TypeVar

from pydantic import Field, model_validator

from onmtlite.data.lexicon import Example
from onmtlite.options import Options
from onmtlite.search.base import BetweenSteps, Candidate, Request, SearchOptions

Item = TypeVar("Item")


class EngineOptions(Options):
    """Engine."""

    engine: Literal["native", "ctranslate2"] = Field(
        "native", description="What runs the search; ctranslate2 is an extra, and for Transformers only."
    )
    compute_type: Literal["float32", "int8", "float16", "bfloat16", "int8_float16"] = Field(
        "float32", description="The arithmetic of -engine ctranslate2; a CPU has float32 and int8."
    )
    shortlist: bool = Field(
        False, description="Score only the tokens that the checkpoint's shortlist gives for each batch."
    )

    @model_validator(mode="after")
    def _engine_has_the_type(self) -> Self:
        if self.engine == "native" and self.compute_type != "float32":
            raise ValueError(f"-compute_type {self.compute_type} needs -engine ctranslate2")
        return self


class Engine(Protocol):
    @property
    def longest_source(self) -> int | None:
        """In tokens, if memory is not the only limit."""

    def check(self, options: SearchOptions) -> None:
        """Refuse what `search` cannot follow."""

    def search(
        self,
        examples: Sequence[Example],
        requests: Sequence[Request],
        options: SearchOptions,
        scores: bool,
        between_steps: BetweenSteps | None,
    ) -> list[list[Candidate]]:
        """Up to `n_best` hypotheses for each example, best first. Without `scores`, theirs may be NaN."""

    def map(self, work: Callable[[Item], int], batches: Sequence[Item]) -> Iterator[int]:
        """As `map`, on as many batches at once as keep the engine busy."""
