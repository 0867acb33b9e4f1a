"""The interface of a transform."""

from base64 import b64decode, b64encode
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass
from random import Random
from typing import Any, ClassVar, NamedTuple, Self

from onmtlite import options, registry
from onmtlite.io.container import Header

__all__ = ["Dropped", "Noise", "PairContext", "PairEditor", "PairFilter", "Transform"]


class Noise(NamedTuple):
    """What a transform may draw on in training. Validation and translation have none."""

    random: Random
    words: Sequence[str]  # the side's vocabulary; empty while it is being built


class Dropped(Exception):
    """Leaves a pair out. The argument completes "pairs with …"."""


@dataclass(frozen=True)
class Transform:
    """One side's step from tokens to tokens. Its fields (text, numbers or bytes) go into checkpoints."""

    class Options(options.Options):
        """Transforms."""

    splits_words: ClassVar[bool] = False  # each subword then gets its word's features
    keeps_positions: ClassVar[bool] = False  # so that alignments still hold

    @classmethod
    def build(cls, options: Any, side: str) -> Self | None:
        """For "src" or "tgt"; none if it leaves that side alone."""
        return cls()

    def words_of(self, text: str) -> list[str]:
        """The words that it takes, if it is the first to split them. Joined by spaces, they are its text."""
        return text.split()

    def apply(self, tokens: list[str], noise: Noise | None) -> list[str]:
        raise NotImplementedError

    def undo(self, tokens: list[str]) -> list[str]:
        """On a model's output."""
        return tokens

    def for_translation(self) -> Self | None:
        """What a checkpoint keeps of it."""
        return self

    def added_tokens(self) -> list[str]:
        """Those that the vocabulary must have, however rare they are."""
        return []

    def seed(self, seed: int) -> None:
        """Seed a library's own generator. It is called on the thread that then calls `apply`."""

    def has_split(self, line: str) -> bool:
        """Whether the line bears the marks of its subwords."""
        return False

    @property
    def name(self) -> str:
        return registry.transforms.name_of(type(self))

    def to_header(self) -> Header:
        fields = {
            name: {"base64": b64encode(value).decode()} if isinstance(value, bytes) else value
            for name, value in asdict(self).items()
        }
        return {"name": self.name, "fields": fields}

    @staticmethod
    def from_header(header: Header) -> "Transform":
        fields = {
            name: b64decode(value["base64"]) if isinstance(value, Mapping) else value
            for name, value in header["fields"].items()
        }
        return registry.transforms.get(header["name"])(**fields)

    def __getstate__(self) -> dict[str, Any]:
        return asdict(self)  # a worker loads its own copy of any library's object


PairCheck = Callable[[str, str], str | None]  # given a pair's raw text, any reason to drop it
PairEdit = Callable[[str, str], tuple[str, str]]


class PairContext(NamedTuple):
    """What a filter or an editor may learn from. Each is read only if it is called."""

    sample: Callable[[], Sequence[tuple[str, str]]]  # of the corpus's own pairs
    validation_sources: Callable[[], Iterable[str]]
    sources_in: Callable[[str], Iterable[str]]  # of any other file


class PairTransform(Transform):
    """Works on the raw text of whole training pairs, before all other transforms."""

    @classmethod
    def build(cls, options: Any, side: str) -> None:
        return None


class PairEditor(PairTransform):
    """Changes the pairs that the filters keep."""

    @classmethod
    def edit(cls, options: Any, context: PairContext) -> PairEdit:
        """For one corpus. It sees each pair several times, and must change it in the same way."""
        raise NotImplementedError


class PairFilter(PairTransform):
    """Drops pairs, in one pass."""

    @classmethod
    def check(cls, options: Any, context: PairContext) -> PairCheck:
        """For one corpus, whose pairs it then sees in order. Its reasons complete "pairs with …"."""
        raise NotImplementedError
