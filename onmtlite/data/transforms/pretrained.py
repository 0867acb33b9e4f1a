"""A pretrained model's tokenizer as one step: its subwords, with a prefix, a language and special tokens.

It comes from the model's files, so -transforms cannot name it.
"""

import re
import zlib
from base64 import b64decode, b64encode
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property, lru_cache
from typing import Self

from pydantic import Field

from onmtlite.data.subword_backends import BACKENDS, SubwordBackend
from onmtlite.data.transforms.affixes import SourcePrefixOptions
from onmtlite.data.transforms.base import Noise, Transform
from onmtlite.errors import UserError
from onmtlite.io.container import Header
from onmtlite.options import Options

LANGUAGE = "{language}"  # stands for the language's tag among the tokens around a text
MARIAN_TAG = ">>{}<<"
TYPED_TAG = re.compile(">>.*?<<")
WHISPER_TAG, NO_TIMESTAMPS = "<|{}|>", "<|notimestamps|>"
UNDETECTED = "<|startoflm|>"  # Whisper has no other use for it; here it holds the place of a language

_LINE_BREAKS = str.maketrans("\r\n", "  ")


class PromptOptions(SourcePrefixOptions):
    """Pretrained models. A fine-tuned checkpoint remembers these."""

    src_lang: str | None = Field(
        None,
        description="The source's language, for a multilingual model; Whisper can detect it (auto).",
    )
    tgt_lang: str | None = Field(None, description="The language to write.")


class AdaptOptions(Options):
    """Fine-tuning a pretrained model."""

    add_langs: list[str] = Field([], description="New languages, each of which gets a tag and an embedding.")
    trim_vocab: bool = Field(
        False, description="Keep only the training data's subwords, single characters and special tokens."
    )
    trim_vocab_text: list[str] = Field([], description="Files of more text whose subwords are kept too.")

    def idle(self) -> set[str]:
        return set() if self.trim_vocab else {"trim_vocab_text"}


@dataclass(frozen=True)
class PretrainedSubwords(Transform):
    splits_words = True

    family: str  # the tokenizer's class in transformers
    side: str
    backend_name: str
    model: bytes = field(repr=False)
    reserved: tuple[str, ...] = field(repr=False)  # never made from text, and left out of outputs
    before: tuple[str, ...] = ()
    after: tuple[str, ...] = ()
    forces_start: bool = True  # whether search is made to begin with `before`
    prefix: str = ""
    language_option: str = ""  # src_lang or tgt_lang, if this side has a language's tag
    tag_format: str = "{}"
    languages: tuple[str, ...] = field(default=(), repr=False)
    language: str = ""
    is_trimmed: bool = False

    @property
    def name(self) -> str:
        return self.family

    @cached_property
    def backend(self) -> SubwordBackend:
        return _load(self.backend_name, self.model)

    @property
    def tags(self) -> tuple[str, ...]:
        return tuple(map(self.tag_format.format, self.languages))

    @property
    def reads_typed_tags(self) -> bool:
        """Marian's users start a line with its target's tag."""
        return self.tag_format == MARIAN_TAG

    @property
    def detects_language(self) -> bool:
        return self.tag_format == WHISPER_TAG

    @property
    def task(self) -> str:
        """Whisper's, which follows the language."""
        return self._plain(self.before[1]) if self.detects_language else ""

    def with_task(self, task: str) -> Self:
        if self.detects_language:
            return replace(self, before=(LANGUAGE, WHISPER_TAG.format(task), *self.before[2:]))
        if task != "transcribe":
            raise UserError(f"This model knows only English, so it has no -task {task}.")
        return self

    def prompted(self, src_prefix: str | None, src_lang: str | None, tgt_lang: str | None) -> Self:
        prefix = src_prefix if self.side == "src" and src_prefix is not None else self.prefix
        language = {"src_lang": src_lang, "tgt_lang": tgt_lang}.get(self.language_option)
        if language == "auto" and self.detects_language:
            return replace(self, language="")
        if language and (language := self._plain(language)) not in self.languages:
            start = language[:2].lower()
            close = ", ".join(known for known in self.languages if known.lower().startswith(start))
            raise UserError(
                f"-{self.language_option} {language} is not among the model's languages."
                f"{f' Did you mean one of {close}?' if close else ''} It has {', '.join(self.languages)}."
                + " Fine-tuning can add one with -add_langs."
                * (not self.detects_language)
            )
        return replace(self, prefix=prefix, language=language or self.language)

    def with_languages(self, names: Iterable[str]) -> Self:
        if not self.language_option:
            return self
        added = replace(self, languages=tuple(dict.fromkeys([*self.languages, *map(self._plain, names)])))
        special = () if self.reads_typed_tags else added.tags
        return replace(added, reserved=tuple(dict.fromkeys([*self.reserved, *special])))

    def require_language(self) -> None:
        if not self.language and LANGUAGE in (*self.before, *self.after):
            known = ", ".join(self.languages)
            raise UserError(f"This model is multilingual; give -{self.language_option}, one of {known}.")

    def words_of(self, text: str) -> list[str]:
        return [text] if text.strip() else []

    def apply(self, tokens: list[str], noise: Noise | None) -> list[str]:
        before, after = self.frame
        if not tokens:
            return before.copy() if self.forces_start else []
        text = " ".join(tokens)
        if self.reads_typed_tags and (typed := TYPED_TAG.match(text)):
            before, text = [typed[0]], text[typed.end() :]
        if self.prefix:
            text = f"{self.prefix.removesuffix(' ')} {text}"
        subwords = self.backend.split(text)
        if not self._reserved.isdisjoint(subwords):  # text that spells a special token stays text
            subwords = [part for own in subwords for part in (own if own in self._reserved else [own])]
        return [*before, *subwords, *after]

    def undo(self, tokens: list[str]) -> list[str]:
        subwords = [token for token in tokens if token not in self._reserved]
        return [self.backend.join(subwords).translate(_LINE_BREAKS)] if subwords else []

    @cached_property
    def frame(self) -> tuple[list[str], list[str]]:
        """The tokens before and after a text."""
        tag = self.tag_format.format(self.language)
        if self.detects_language and not self.language:
            tag = UNDETECTED
        else:
            self.require_language()
        before, after = (
            [tag if own == LANGUAGE else own for own in end] for end in (self.before, self.after)
        )
        return [tag] if self.reads_typed_tags and self.language else before, after

    def to_header(self) -> Header:
        fields = asdict(self)
        return {"pretrained_model": _packed(fields.pop("model")), "pretrained": fields}

    @staticmethod
    def from_header(header: Header) -> "PretrainedSubwords":
        fields: Header = {
            name: tuple(value) if isinstance(value, list) else value
            for name, value in header["pretrained"].items()
        }
        return PretrainedSubwords(model=zlib.decompress(b64decode(header["pretrained_model"])), **fields)

    @cached_property
    def _reserved(self) -> frozenset[str]:
        return frozenset(self.reserved)

    def _plain(self, language: str) -> str:
        """A language may be given as its whole tag."""
        opening, closing = self.tag_format.split("{}")
        return language.removeprefix(opening).removesuffix(closing)


@lru_cache(2)  # both sides and all corpora share one
def _load(backend: str, model: bytes) -> SubwordBackend:
    return BACKENDS[backend](model)


@lru_cache(2)  # every checkpoint of a run holds the same
def _packed(model: bytes) -> str:
    return b64encode(zlib.compress(model, 1)).decode()
