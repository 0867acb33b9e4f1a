"""Tokens before or after each line, such as a language's tag."""

from dataclasses import dataclass
from typing import Self

from pydantic import Field

from onmtlite.data.transforms.base import Noise, Transform
from onmtlite.errors import UserError
from onmtlite.registry import transforms
from onmtlite.vocab import SPECIALS


@dataclass(frozen=True)
class Affix(Transform):
    text: str

    @classmethod
    def build(cls, options: Transform.Options, side: str) -> Self | None:
        name = f"{side}_{transforms.name_of(cls)}"
        tokens = getattr(options, name).split()
        if specials := [token for token in tokens if token in SPECIALS]:
            raise UserError(f"{name} holds {specials[0]}, which is reserved; choose another tag.")
        return cls(" ".join(tokens)) if tokens else None

    def added_tokens(self) -> list[str]:
        return self.text.split()


@transforms.register("prefix")
class Prefix(Affix):
    class Options(Transform.Options):
        """Transforms: prefix and suffix."""

        src_prefix: str = Field("", description="Tokens before each source, where a corpus names none.")
        tgt_prefix: str = Field("", description="Before each target. Outputs are made to start with them.")

    def apply(self, tokens: list[str], noise: Noise | None) -> list[str]:
        return [*self.text.split(), *tokens]

    def undo(self, tokens: list[str]) -> list[str]:
        own = self.text.split()
        return tokens[len(own) :] if tokens[: len(own)] == own else tokens


@transforms.register("suffix")
class Suffix(Affix):
    class Options(Transform.Options):
        """Transforms: prefix and suffix."""

        src_suffix: str = Field("", description="Tokens after each source, where a corpus names none.")
        tgt_suffix: str = Field("", description="After each target. They are taken off outputs.")

    def apply(self, tokens: list[str], noise: Noise | None) -> list[str]:
        return [*tokens, *self.text.split()]

    def undo(self, tokens: list[str]) -> list[str]:
        own = self.text.split()
        return tokens[: -len(own)] if tokens[-len(own) :] == own else tokens
