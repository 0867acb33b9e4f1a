"""Splitting text into words: at white space, by characters, or with Jieba."""

import io
import warnings
from collections.abc import Iterable, Iterator
from functools import cache, cached_property
from pathlib import Path
from typing import Any, ClassVar

import regex
from pydantic import Field, field_validator

from onmtlite.errors import UserError
from onmtlite.nlu import kinds
from onmtlite.nlu.component import Arrays, Json
from onmtlite.nlu.components.patterns import compiled, spans_in_time
from onmtlite.nlu.learning.scripts import UNSPACED, number_signs
from onmtlite.nlu.message import Message, Span, Token
from onmtlite.nlu.pipeline_config import PipelineConfig
from onmtlite.nlu.training_data import TrainingData
from onmtlite.registry import nlu_components


def _words_of(letter: str) -> str:
    """Runs of `letter`, joined by what stands inside addresses and URLs, or by any symbol between digits."""
    joint = r"[-._~:/?\[\]()!$*+,;=%]++|(?<=\d)[^\s\w](?=\d)"
    return rf"{letter}++(?:(?:{joint}){letter}++)*+"


_WORD = regex.compile(_words_of(r"[\w#@&]"))
_CHARACTER_OR_WORD = regex.compile(
    rf"[{UNSPACED}]\p{{M}}*|" + _words_of(rf"[[\w#@&]--[{UNSPACED}]]"), regex.V1
)
_NOT_EMOJI = regex.compile(r"[\p{L}\p{N}_#@&]")  # `\w` also matches the joiners and selectors inside emoji


class SpanTokenizer(kinds.WordTokenizer):
    """A subclass says where the tokens are."""

    class Options(kinds.WordTokenizer.Options):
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

    # An intent's name is split at every symbol anyway.
    ignored_parameters: ClassVar = (
        "intent_tokenization_flag",
        "intent_split_symbol",
        "prefix_separator_symbol",
    )

    _keeps_signs = True  # False in models of format 1

    def spans(self, text: str) -> Iterable[Span]:
        raise NotImplementedError

    def train(self, training_data: TrainingData, config: PipelineConfig, **context: Any) -> None:
        self.process_batch(training_data.training_examples)

    def process(self, message: Message, **context: Any) -> None:
        text = message.text
        spans = list(self.spans(text)) or [(0, len(text))]
        if self.options.token_pattern:
            spans = list(self._split(text, spans))
        if self._keeps_signs:
            spans = _with_signs(text, spans)
        message.set("text_tokens", [Token(text[start:end], start, end) for start, end in spans])

    def _split(self, text: str, spans: list[Span]) -> Iterator[Span]:
        words = [text[start:end] for start, end in spans]
        matches = spans_in_time(compiled(self.options.token_pattern), words, by_group=True)
        for (start, end), parts in zip(spans, matches, strict=True):
            yield from [(start + first, start + last) for first, last in parts] or [(start, end)]

    def state(self) -> tuple[Json, Arrays]:
        return {"keeps_signs": self._keeps_signs}, {}

    def restore(self, state: Json, arrays: Arrays) -> None:
        self._keeps_signs = state.get("keeps_signs", False)


def _with_signs(text: str, spans: list[Span]) -> list[Span]:
    """A token that starts at a number's first digit takes in the sign, which may have been a token."""
    if not (sign_starts := {end: start for start, end in number_signs(text).items()}):
        return spans
    kept: list[Span] = []
    for start, end in spans:
        start = sign_starts.get(start, start)
        while kept and kept[-1][1] > start:
            start = min(start, kept.pop()[0])
        kept.append((start, end))
    return kept


def _matches(pattern: regex.Pattern, text: str) -> Iterator[Span]:
    return (own.span() for own in pattern.finditer(text) if own[0].isalpha() or _NOT_EMOJI.search(own[0]))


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


@nlu_components.register("JiebaTokenizer")
class JiebaTokenizer(SpanTokenizer):
    class Options(SpanTokenizer.Options):
        dictionary_path: str | None = Field(None, description="A user dictionary, or a folder of them.")

    supported_language_list: ClassVar = ("zh",)

    _entries: tuple[str, ...] = ()  # the lines of the user's dictionaries

    @classmethod
    def required_packages(cls) -> list[str]:
        return ["jieba"]

    def outside_files(self) -> list[Path]:
        return [Path(self.options.dictionary_path)] if self.options.dictionary_path else []

    def train(self, training_data: TrainingData, config: PipelineConfig, **context: Any) -> None:
        self._use(line for path in self.outside_files() for line in _read_dictionaries(path))
        super().train(training_data, config, **context)

    def spans(self, text: str) -> Iterable[Span]:
        return ((start, end) for _, start, end in self._segmenter.tokenize(text))

    def state(self) -> tuple[Json, Arrays]:
        return super().state()[0] | {"entries": list(self._entries)}, {}

    def restore(self, state: Json, arrays: Arrays) -> None:
        super().restore(state, arrays)
        self._use(state["entries"])

    def _use(self, entries: Iterable[str]) -> None:
        self._entries = tuple(entries)
        vars(self).pop("_segmenter", None)

    @cached_property
    def _segmenter(self) -> Any:
        """One of its own, so that two models' words do not mix. Jieba shares only those of frequency 0."""
        shared = _plain_segmenter()
        if not self._entries:
            return shared
        segmenter = type(shared)()
        segmenter.FREQ, segmenter.total, segmenter.initialized = dict(shared.FREQ), shared.total, True
        segmenter.load_userdict(io.StringIO("\n".join(self._entries)))
        return segmenter


@cache
def _plain_segmenter() -> Any:
    with warnings.catch_warnings(action="ignore"):  # of its old escapes and its use of pkg_resources
        import jieba

    # `initialize` would print, and trust a cache file in the shared temporary folder.
    segmenter = jieba.Tokenizer()
    segmenter.FREQ, segmenter.total = segmenter.gen_pfdict(segmenter.get_dict_file())
    segmenter.initialized = True
    return segmenter


def _read_dictionaries(path: Path) -> list[str]:
    lines = []
    for file in sorted(own for own in path.glob("[!.]*") if own.is_file()) if path.is_dir() else [path]:
        try:
            lines += file.read_text("utf-8-sig").splitlines()
        except OSError as error:
            raise UserError(
                f"Cannot read JiebaTokenizer's dictionary_path {file}: {error.strerror}."
            ) from None
        except UnicodeDecodeError:
            raise UserError(f"The dictionary {file} is not UTF-8; save it in that encoding.") from None
    return [line.strip() for line in lines if line.strip()]
