"""Noise for training: k of a line's n tokens are changed, with P(k) ∝ exp(−k × temperature) for k < n."""

import math
from dataclasses import dataclass
from typing import Self

from pydantic import Field

from onmtlite.data.transforms.base import Noise, Transform
from onmtlite.registry import transforms

MASK = "<mask>"


@dataclass(frozen=True)
class Corruption(Transform):
    temperature: float

    @classmethod
    def build(cls, options: Transform.Options, side: str) -> Self | None:
        return cls(getattr(options, f"{transforms.name_of(cls)}_temperature"))

    def apply(self, tokens: list[str], noise: Noise | None) -> list[str]:
        if noise is None or len(tokens) < 2:
            return tokens
        mass = -math.expm1(-self.temperature * len(tokens))
        count = int(-math.log1p(-mass * noise.random.random()) / self.temperature)  # the inverse distribution
        chosen = set(noise.random.sample(range(len(tokens)), min(count, len(tokens) - 1)))
        return [
            new
            for place, token in enumerate(tokens)
            for new in (self.corrupt(token, noise) if place in chosen else (token,))
        ]

    def corrupt(self, token: str, noise: Noise) -> list[str]:
        raise NotImplementedError

    def for_translation(self) -> None:
        return None


@transforms.register("switchout")
class SwitchOut(Corruption):
    """Wang et al. 2018."""

    class Options(Transform.Options):
        """Transforms: noise. A lower temperature changes more tokens."""

        switchout_temperature: float = Field(1.0, gt=0, description="For replacing tokens by random ones.")

    keeps_positions = True

    def corrupt(self, token: str, noise: Noise) -> list[str]:
        two = noise.random.sample(noise.words, min(2, len(noise.words)))
        return [next((word for word in two if word != token), token)]


@transforms.register("tokendrop")
class TokenDrop(Corruption):
    class Options(Transform.Options):
        """Transforms: noise. A lower temperature changes more tokens."""

        tokendrop_temperature: float = Field(1.0, gt=0, description="For leaving tokens out.")

    def corrupt(self, token: str, noise: Noise) -> list[str]:
        return []


@transforms.register("tokenmask")
class TokenMask(Corruption):
    class Options(Transform.Options):
        """Transforms: noise. A lower temperature changes more tokens."""

        tokenmask_temperature: float = Field(1.0, gt=0, description=f"For replacing source tokens by {MASK}.")

    keeps_positions = True

    @classmethod
    def build(cls, options: Transform.Options, side: str) -> Self | None:
        return super().build(options, side) if side == "src" else None

    def corrupt(self, token: str, noise: Noise) -> list[str]:
        return [MASK]

    def added_tokens(self) -> list[str]:
        return [MASK]
