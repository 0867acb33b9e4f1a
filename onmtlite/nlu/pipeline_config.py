"""A pipeline as plain values: what a config file comes to, and what a model stores."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Step:
    """One item of the pipeline."""

    name: str  # a built-in's name, or `package.module.Class`
    parameters: dict[str, Any] = field(default_factory=dict)
    place: str = field(default="", compare=False)  # `file:line`

    @property
    def where(self) -> str:
        """The start of a message about this step."""
        return f"{self.place}: " if self.place else ""


@dataclass(frozen=True)
class PipelineConfig:
    language: str
    pipeline: tuple[Step, ...] = ()


def language_code(language: str) -> str:
    """`zh` for `zh-CN` or `zh_TW`."""
    return language.replace("_", "-").partition("-")[0].lower()
