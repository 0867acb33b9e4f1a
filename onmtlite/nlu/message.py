"""One text on its way through a pipeline, with all that components have added to it."""

import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from onmtlite.errors import UserError

Entity = dict[str, Any]  # entity, start, end and value; maybe role and group; once extracted, more
Span = tuple[int, int]  # of a text; the end is excluded
Matrix = Any  # a float32 NumPy array, or a SciPy CSR matrix

MAX_MESSAGE_LENGTH = 10_000  # characters; a message needs time and memory in proportion
FALLBACK_INTENT = "nlu_fallback"
TOKEN_PATTERNS = "token_patterns"  # the key that lists, for each token, the regexes and lookups that match it

_WORD_BREAK = re.compile(r"[\W_]+|(?<=[a-z])(?=[A-Z])")


class Token(NamedTuple):
    """Offsets count code points in the message's text; `end` is excluded."""

    text: str
    start: int
    end: int


@dataclass(frozen=True, slots=True)
class Features:
    """What one featurizer says about one message. Its widths are the same for every message."""

    origin: str  # the featurizer's alias
    tokens: Matrix | None = None  # [tokens, width]
    sentence: Matrix | None = None  # [1, width]

    @property
    def is_sparse(self) -> bool:
        return not isinstance(self.sentence if self.tokens is None else self.tokens, np.ndarray)


class Message:
    """`data` holds `text` and, after a tokenizer, `text_tokens`: a list of `Token`.

    A training example may also have `intent` (a name: `faq` for `faq/hours`), `intent_response_key`
    (`faq/hours`), `entities` and `metadata`. A message being parsed starts with a null `intent`
    (`{"name": None, "confidence": 0.0}`) and an empty list of `entities`.
    """

    __slots__ = ("data", "features", "output_properties", "place", "time")

    def __init__(
        self,
        data: Mapping[str, Any] | None = None,
        features: Iterable[Features] = (),
        *,
        time: Any = None,
        output_properties: Iterable[str] = (),
        place: str = "",
    ) -> None:
        self.data = dict(data or {})
        self.features = list(features)
        self.time = time  # when it was written, as a datetime or milliseconds since 1970, or None for now
        self.output_properties = {"text", *output_properties}  # the keys that reach the parse result
        self.place = place  # `file:line` of a training example, for warnings and errors

    @property
    def text(self) -> str:
        return self.data["text"]

    @property
    def tokens(self) -> list[Token]:
        return self.data.get("text_tokens", [])

    @property
    def full_intent(self) -> str | None:
        """A training example's intent as it was written: `faq/hours`."""
        return self.get("intent_response_key") or self.get("intent")

    def get(self, key: str, default: Any = None) -> Any:
        return self.data.get(key, default)

    def set(self, key: str, value: Any, add_to_output: bool = False) -> None:
        self.data[key] = value
        if add_to_output:
            self.output_properties.add(key)

    def features_from(self, aliases: Collection[str] = ()) -> list[Features]:
        """In pipeline order. No aliases means all featurizers."""
        return [features for features in self.features if not aliases or features.origin in aliases]

    def __repr__(self) -> str:
        return f"Message({self.data!r})"


def name_as_text(label: str) -> str:
    """`play music` for `PlayMusic` or `play_music`."""
    return _WORD_BREAK.sub(" ", label).strip().lower()


def check_length(text: str, place: str = "") -> None:
    if len(text) > MAX_MESSAGE_LENGTH:
        raise UserError(
            f"{place}{': the' if place else 'The'} message has {len(text)} characters, and the limit is "
            f"{MAX_MESSAGE_LENGTH}. Split it into shorter ones."
        )
