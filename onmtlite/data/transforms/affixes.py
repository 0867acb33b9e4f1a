"""Tokens before or after each line, such as a language's tag."""

from dataclasses import dataclass, replace
from typing import Any, Self

from pydantic import Field

from onmtlite.data.transforms.base import Noise, Transform
from onmtlite.errors import UserError
from onmtlite.options import Options
from onmtlite.registry import transforms
from onmtlite.vocab import SPECIALS


class SourcePrefixOptions(Options):
    """Transforms: prefix and suffix."""

    src_prefix: str = Field(
        "",
        description="Text before each source, where a corpus names none: a pretrained model's task, or with "
        "the transform prefix a tag.",
    )


@dataclass(frozen=True)
class Affix(Transform):
    text: str  # empty only keeps its place among the steps
    known: str = ""  # after training: the texts of all corpora, a line each

    @classmethod
    def build(cls, options: Any, side: str) -> Self | None:
        name = f"{side}_{transforms.name_of(cls)}"
        tokens = getattr(options, name).split()
        if specials := [token for token in tokens if token in SPECIALS]:
            raise UserError(f"{name} holds {specials[0]}, which is reserved; choose another tag.")
        return cls(" ".join(tokens)) if tokens else None

    def added_tokens(self) -> list[str]:
        return self.text.split()

    def parted(self, tokens: list[str]) -> tuple[list[str], list[str]]:
        """A known affix that the tokens hold already, or none, and the other tokens."""
        raise NotImplementedError

    def taken_from(self, tokens: list[str]) -> tuple[Self, list[str]]:
        """If the line already has one of the known affixes, that one is used in place of `text`."""
        found, rest = self.parted(tokens) if self.known else ([], tokens)
        return (replace(self, text=" ".join(found)) if found else self), rest

    def undo(self, tokens: list[str]) -> list[str]:
        return self.parted(tokens)[1]

    def _candidates(self) -> list[list[str]]:
        return sorted(
            filter(None, map(str.split, [self.text, *self.known.split("\n")])), key=len, reverse=True
        )


@transforms.register("prefix")
class Prefix(Affix):
    class Options(SourcePrefixOptions, Transform.Options):
        """Transforms: prefix and suffix."""

        tgt_prefix: str = Field("", description="Before each target. Outputs are made to start with them.")

    def apply(self, tokens: list[str], noise: Noise | None) -> list[str]:
        return [*self.text.split(), *tokens]

    def first_tokens(self) -> list[str]:
        """Of the prefixes that a line may bring along."""
        return [own[0] for own in self._candidates()] if self.known else []

    def parted(self, tokens: list[str]) -> tuple[list[str], list[str]]:
        found = next((own for own in self._candidates() if tokens[: len(own)] == own), [])
        return found, tokens[len(found) :]


@transforms.register("suffix")
class Suffix(Affix):
    class Options(Transform.Options):
        """Transforms: prefix and suffix."""

        src_suffix: str = Field("", description="Tokens after each source, where a corpus names none.")
        tgt_suffix: str = Field("", description="After each target. They are taken off outputs.")

    def apply(self, tokens: list[str], noise: Noise | None) -> list[str]:
        return [*tokens, *self.text.split()]

    def parted(self, tokens: list[str]) -> tuple[list[str], list[str]]:
        found = next((own for own in self._candidates() if tokens[-len(own) :] == own), [])
        return found, tokens[: len(tokens) - len(found)]
