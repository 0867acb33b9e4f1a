"""Tokenizers that need no dictionary, and what all tokenizers share."""

from collections.abc import Iterable, Iterator
from typing import Any, ClassVar

import regex
from pydantic import Field, field_validator

from onmtlite.nlu import kinds
from onmtlite.nlu.components.patterns import compiled, spans_in_time
from onmtlite.nlu.learning.scripts import UNSPACED
from onmtlite.nlu.message import Message, Span, Token
from onmtlite.nlu.pipeline_config import PipelineConfig
from onmtlite.nlu.training_data import TrainingData
from onmtlite.registry import nlu_components


def _words_of(letter: str) -> str:
    """Runs of `letter`, joined by what stands inside addresses and URLs, or by any sign between digits."""
    joint = r"[-._~:/?\[\]()!$*+,;=%]++|(?<=\d)[^\s\w](?=\d)"
    return rf"{letter}++(?:(?:{joint}){letter}++)*+"


_WORD = regex.compile(_words_of(r"[\w#@&]"))
_CHARACTER_OR_WORD = regex.compile(
    rf"[{UNSPACED}]\p{{M}}*|" + _words_of(rf"[[\w#@&]--[{UNSPACED}]]"), regex.V1
)
_NOT_EMOJI = regex.compile(r"[\p{L}\p{N}_#@&]")  # `\w` also matches the joiners and selectors inside emoji


class SpanTokenizer(kinds.Tokenizer):
    """A subclass says where the tokens are."""

    class Options(kinds.Tokenizer.Options):
        token_pattern: str | None = Field(None, description="Its matches split each token further.")

        @field_validator("token_pattern")
        @classmethod
        def _compiles(cls, pattern: str | None) -> str | None:
            if not pattern:
                return None
            try:
                compiled(pattern)
            except regex.error as error:
                raise ValueError(f"this is not a regular expression ({error})") from None
            return pattern

    # Labels have no features here, so there is nothing to split their names for.
    ignored_parameters: ClassVar = (
        "intent_tokenization_flag",
        "intent_split_symbol",
        "prefix_separator_symbol",
    )

    def spans(self, text: str) -> Iterable[Span]:
        raise NotImplementedError

    def train(self, training_data: TrainingData, config: PipelineConfig, **context: Any) -> None:
        self.process_batch(training_data.training_examples)

    def process(self, message: Message, **context: Any) -> None:
        text = message.text
        spans = list(self.spans(text)) or [(0, len(text))]
        if self.options.token_pattern:
            spans = list(self._split(text, spans))
        message.set("text_tokens", [Token(text[start:end], start, end) for start, end in spans])

    def _split(self, text: str, spans: list[Span]) -> Iterator[Span]:
        words = [text[start:end] for start, end in spans]
        matches = spans_in_time(compiled(self.options.token_pattern), words, by_group=True)
        for (start, end), parts in zip(spans, matches, strict=True):
            yield from [(start + first, start + last) for first, last in parts] or [(start, end)]


def _matches(pattern: regex.Pattern, text: str) -> Iterator[Span]:
    return (match.span() for match in pattern.finditer(text) if _NOT_EMOJI.search(match[0]))


@nlu_components.register("WhitespaceTokenizer")
class WhitespaceTokenizer(SpanTokenizer):
    not_supported_language_list: ClassVar = ("zh", "ja", "th")

    def spans(self, text: str) -> Iterable[Span]:
        return _matches(_WORD, text)


@nlu_components.register("CharacterTokenizer")
class CharacterTokenizer(SpanTokenizer):
    """A token for each character of a script without spaces, and for each word of any other."""

    def spans(self, text: str) -> Iterable[Span]:
        return _matches(_CHARACTER_OR_WORD, text)
