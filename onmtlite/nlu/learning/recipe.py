"""How a network is built, and how it is trained."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Shape:
    encoder_type: str  # a name in the registry of encoders
    encoder_options: dict[str, Any]
    input_size: int
    dropout: float


@dataclass(frozen=True)
class Plan:
    title: str  # for the log
    most_epochs: int
    epoch_fraction: float = 1.0
    rate_factor: float = 1.0
    seed: int = 0
    threads: int = 1
