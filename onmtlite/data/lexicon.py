"""All that turns raw input into ids and back. It travels in prepared data and in every checkpoint."""

import logging
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np

from onmtlite.data.features import split_token
from onmtlite.data.media import STORED_MEDIA, DataTypeOptions, FolderOptions
from onmtlite.data.media.source import MediaSource
from onmtlite.data.media.whisper import WhisperOptions
from onmtlite.data.modality import Example, Modality
from onmtlite.data.tags import Tags
from onmtlite.data.tokenizer import Tokenizer
from onmtlite.data.transforms.pretrained import AdaptOptions, PretrainedSubwords, PromptOptions
from onmtlite.errors import BadLine, UserError
from onmtlite.io import container
from onmtlite.io.container import Format, Header
from onmtlite.options import Config
from onmtlite.vocab import Vocab

if TYPE_CHECKING:
    import torch

    from onmtlite.batch import Source

logger = logging.getLogger(__name__)

VOCABULARY = Format("vocabulary", 2)
_WORDS_SHOWN = 10
_PART_OF_A_LETTER = re.compile(r"[\u0300-\u036f\u1161-\u11c2\u3099\u309a]")  # accents, jamo, voicing marks


@dataclass(frozen=True)
class Side(Modality):
    """One side of text: from text to ids and back."""

    data_type = "text"
    is_text = True
    read_ahead = 2000

    tokenizer: Tokenizer
    vocab: Vocab
    feature_vocabs: tuple[Vocab, ...] = ()
    folder: None = field(default=None, init=False, repr=False)

    def encode(self, text: str) -> list[int]:
        return self.vocab.encode(self.words(self.tokens(text)))

    def decode(self, ids: Iterable[int]) -> str:
        return self.tokenizer.decode(self.vocab.decode(ids))

    def tokens(self, line: str) -> list[str]:
        return self.tokenizer.encode(self.normalized(line))

    def normalized(self, text: str) -> str:
        """With accents composed or not, as in the vocabulary. A pretrained model has its own rules."""
        return text if self.tokenizer.is_pretrained else unicodedata.normalize(self._unicode_form, text)

    def words(self, tokens: Sequence[str]) -> Sequence[str]:
        """The tokens without their features."""
        features = self.tokenizer.features
        return [split_token(token, features)[0] for token in tokens] if features else tokens

    def ids(self, tokens: Sequence[str]) -> np.ndarray:
        """[S], or with features [S, 1 + F]"""
        if not self.feature_vocabs:
            return np.array(self.vocab.encode(tokens), np.int64)
        columns = zip(*(split_token(token, self.tokenizer.features) for token in tokens), strict=True)
        return np.array([vocab.encode(column) for vocab, column in zip(self.vocabs, columns, strict=True)]).T

    def read(self, tokens: Sequence[str], content: bytes | None = None) -> np.ndarray:
        _refuse_upload(content)
        return self.ids(tokens)

    def extent(self, tokens: Sequence[str], content: bytes | None = None) -> tuple[int, int]:
        _refuse_upload(content)
        return 1, len(tokens)

    def collate(self, examples: Sequence[Example], device: "torch.device") -> "Source":
        from onmtlite.batch import Text  # preprocessing starts without torch

        return Text.of([own.src for own in examples], [own.copy_ids for own in examples], device)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(len, self.vocabs))

    @property
    def vocabs(self) -> tuple[Vocab, ...]:
        return self.vocab, *self.feature_vocabs

    @property
    def can_fail(self) -> bool:
        return bool(self.feature_vocabs)

    @property
    def tags(self) -> tuple[str, ...]:
        return self._tags.known

    def mistyped_tag(self, line: str) -> str | None:
        return self._tags.mistyped(line)

    def describe(self) -> dict[str, Any]:
        return {
            "data_type": self.data_type,
            "vocabulary_size": len(self.vocab),
            "first_tokens": list(self.vocab.words[:_WORDS_SHOWN]),
            "feature_sizes": [len(vocab) for vocab in self.feature_vocabs],
            "lower": self.tokenizer.lower,
            "transforms": [step.name for step in self.tokenizer.steps],
            **({"languages": list(step.languages)} if (step := self.tokenizer.pretrained) else {}),
        }

    def to_header(self) -> Header:
        features = [vocab.words for vocab in self.feature_vocabs]
        return self.tokenizer.to_header() | self.vocab.to_header() | {"features": features}

    @classmethod
    def from_header(cls, header: Header) -> Self:
        vocab, features = Vocab.from_header(header), tuple(map(Vocab, header.get("features", ())))
        return cls(Tokenizer.from_header(header), vocab, features)

    @cached_property
    def _tags(self) -> Tags:
        return Tags(self.tokenizer, self.vocab)

    @cached_property
    def _unicode_form(self) -> Literal["NFC", "NFD"]:
        words = [word for word in self.vocab.words if not word.isascii()]
        composed = sum(not unicodedata.is_normalized("NFD", word) for word in words)
        decomposed = sum(not unicodedata.is_normalized("NFC", word) for word in words)
        has_only_parts = not composed and any(map(_PART_OF_A_LETTER.search, words))  # as subwords may
        return "NFD" if decomposed > composed or has_only_parts else "NFC"


def _refuse_upload(content: bytes | None) -> None:
    if content is not None:
        raise BadLine("this model reads text, and not images or audio.")


@dataclass(frozen=True)
class Lexicon:
    src: Side | MediaSource
    tgt: Side

    @property
    def data_type(self) -> str:
        return self.src.data_type

    @property
    def sides(self) -> dict[str, Side]:
        """Those that are text."""
        return {"src": self.src, "tgt": self.tgt} if isinstance(self.src, Side) else {"tgt": self.tgt}

    @property
    def has_features(self) -> bool:
        return len(self.src.vocabs) > 1

    @property
    def shares_vocab(self) -> bool:
        return self.src.vocabs[:1] == (self.tgt.vocab,)

    @property
    def is_pretrained(self) -> bool:
        return self.tgt.tokenizer.is_pretrained

    @property
    def pretrained_steps(self) -> list[PretrainedSubwords]:
        return [step for side in self.sides.values() if (step := side.tokenizer.pretrained)]

    @property
    def forced_start(self) -> tuple[int, ...]:
        """What every output begins with, such as a language's tag."""
        return tuple(self.tgt.vocab.encode(self.tgt.tokenizer.encode_start("")))

    @property
    def prompt(self) -> dict[str, str]:
        """A pretrained model's -src_prefix, -src_lang, -tgt_lang and -task, where they are set."""
        steps = self.pretrained_steps
        values = {step.language_option: step.language for step in steps}
        values["src_prefix"] = "".join(step.prefix for step in steps)
        values["task"] = "".join(step.task for step in steps if step.task != "transcribe")
        return {name: value for name, value in values.items() if value}

    def example(
        self,
        src: Sequence[str],
        tgt: Sequence[str] = (),
        links: np.ndarray | None = None,
        content: bytes | None = None,
    ) -> Example:
        """From the tokens of both sides."""
        array, words = self.src.read(src, content), self.src.words(src)
        return Example(array, words, self.copy_ids(words, words), self.copy_ids(tgt, words), links)

    def copy_ids(self, tokens: Sequence[str], source: Sequence[str]) -> list[int]:
        """Target ids, where a source word outside the vocabulary is V + its first position in the source."""
        ids, unk = self.tgt.vocab.encode(tokens), self.tgt.vocab.specials.unk
        if unk not in ids:
            return ids
        first = dict(reversed([(word, len(self.tgt.vocab) + place) for place, word in enumerate(source)]))
        return [
            first.get(token, unk) if index == unk else index for token, index in zip(tokens, ids, strict=True)
        ]

    def target_tokens(self, copy_ids: Iterable[int], source: Sequence[str]) -> list[str]:
        """The way back."""
        tokens = self.tgt.vocab.tokens
        return [tokens[index] if index < len(tokens) else source[index - len(tokens)] for index in copy_ids]

    def with_sides(self, sides: Mapping[str, Side]) -> Self:
        return type(self)(sides.get("src", self.src), sides.get("tgt", self.tgt))

    def log_sizes(self) -> None:
        for number, vocab in enumerate(self.src.vocabs):
            logger.info(" * %s vocab size = %d", f"src_feat_{number - 1}" if number else "src", len(vocab))
        logger.info(" * tgt vocab size = %d", len(self.tgt.vocab))

    def located(self, config: Config, folder: str = ".") -> Self:
        """As this command uses it: with a pretrained model's prefix and languages, and with media under
        -src_dir, or else `folder`. Source settings that the user repeats must agree.
        """
        given, lexicon = config.read(DataTypeOptions).data_type, self
        if "data_type" in config.given and given != self.data_type:
            raise UserError(f"-data_type is {given}, but preprocess had {self.data_type}; leave it out here.")
        if isinstance(self.src, MediaSource):
            folder = config.read(FolderOptions).src_dir or folder
            lexicon = replace(self, src=replace(self.src.configured(config), folder=folder))
        if not self.is_pretrained:
            return lexicon
        options, add_langs = config.read(PromptOptions), config.read(AdaptOptions).add_langs
        prefix = options.src_prefix if config.source("src_prefix") else None
        task = config.read(WhisperOptions).task if config.source("task") and not self.src.is_text else None
        return lexicon.prompted(prefix, options.src_lang, options.tgt_lang, add_langs, task)

    def prompted(
        self,
        src_prefix: str | None = None,
        src_lang: str | None = None,
        tgt_lang: str | None = None,
        add_langs: Sequence[str] = (),
        task: str | None = None,
    ) -> Self:
        """A pretrained model's lexicon with another prefix, languages or task. None keeps what it has."""
        if not self.src.is_text:
            if src_prefix or tgt_lang:
                flag = "-src_prefix" if src_prefix else "-tgt_lang"
                raise UserError(
                    f"Whisper takes no {flag}; it has -src_lang, and -task translate for English."
                )
            if add_langs:
                raise UserError("Whisper cannot take -add_langs; fine-tune with a related -src_lang instead.")
            if not self.pretrained_steps[0].languages and src_lang not in (None, "en", "auto"):
                raise UserError(f"This model knows only English, and not -src_lang {src_lang}.")
            src_lang = src_lang if self.pretrained_steps[0].languages else None
        taken = {step.language_option for step in self.pretrained_steps} - {""}
        for name, language in (("src_lang", src_lang), ("tgt_lang", tgt_lang)):
            if language and name not in taken:
                raise UserError(f"This model has no tag for -{name}; leave it out. T5's task is -src_prefix.")
        if add_langs and not taken:
            raise UserError("This model has no language tags, so -add_langs can add none; use -src_prefix.")
        sides = self.sides
        for (name, side), step in zip(self.sides.items(), self.pretrained_steps, strict=True):
            prompted = step.with_languages(add_langs).prompted(src_prefix, src_lang, tgt_lang)
            prompted = prompted.with_task(task) if task else prompted
            sides[name] = replace(side, tokenizer=side.tokenizer.with_first(prompted))
        return self.with_sides(sides)

    def require_languages(self) -> None:
        for step in self.pretrained_steps:
            step.require_language()

    def to_header(self) -> Header:
        src, tgt = self.src.to_header(), self.tgt.to_header()
        if self.is_pretrained and self.src.is_text:  # its sides differ in little, and are large
            tgt = {key: value for key, value in tgt.items() if value != src[key]}
        return {"src": src, "tgt": None if self.tgt == self.src else tgt}

    @classmethod
    def from_header(cls, header: Header) -> Self:
        src, tgt = header["src"], header["tgt"]
        if "data_type" in src:
            media = STORED_MEDIA[src["data_type"]]
            return cls(media(media.Options(**src["options"])), Side.from_header(tgt))
        return cls(Side.from_header(src), Side.from_header(src | tgt if "pretrained" in src else tgt or src))

    def save(self, path: str) -> None:
        container.write(path, VOCABULARY.stamp({"lexicon": self.to_header()}), {})

    @classmethod
    def load(cls, path: str) -> Self:
        """From a vocabulary file or a checkpoint."""
        header = container.read_header(path)
        if header.get("kind") != "checkpoint":
            VOCABULARY.check(path, header)
        with container.intact(path):
            return cls.from_header(header["lexicon"])
