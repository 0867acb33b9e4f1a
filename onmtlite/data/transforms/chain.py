"""From the names in `-transforms` to each side's steps."""

from collections.abc import Mapping, Sequence
from typing import Any

from pydantic import Field

from onmtlite.data.shards import SIDES
from onmtlite.data.transforms.base import Transform
from onmtlite.options import Config, Options
from onmtlite.registry import transforms


class TransformOptions(Options):
    """Transforms."""

    transforms: list[str] = Field([], description="Applied in this order, where a corpus names none.")


def build_steps(
    names: Sequence[str], config: Config, overrides: Mapping[str, Any]
) -> dict[str, list[Transform | None]]:
    """`overrides` are a corpus's own values of options."""
    steps: dict[str, list[Transform | None]] = {side: [] for side in SIDES}
    for name in names:
        choice = transforms.choose(name, config)
        own = {key: value for key, value in overrides.items() if key in choice.component.Options.model_fields}
        for side in SIDES:
            steps[side].append(choice.component.build(choice.options.model_copy(update=own), side))
    return steps
