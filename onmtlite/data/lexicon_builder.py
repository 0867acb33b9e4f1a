"""Deciding how a corpus is tokenised and which tokens get an id."""

import logging
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Literal

from pydantic import Field

from onmtlite.data.aligned import TextFile, TextOptions
from onmtlite.data.features import SEPARATOR, count_fields, first_words, refuse_target_features
from onmtlite.data.lexicon import Lexicon, Side
from onmtlite.data.media.source import DataTypeOptions, MediaSource
from onmtlite.data.shards import SIDES
from onmtlite.data.subword import SubwordLearningOptions, learn_subword_model, read_subword_model
from onmtlite.data.tokenizer import Tokenizer
from onmtlite.data.vocab_sizes import VocabSizeOptions
from onmtlite.data.word_lists import read_word_list
from onmtlite.errors import UserError
from onmtlite.io.files import is_stream
from onmtlite.options import Config, Options
from onmtlite.vocab import Vocab, pruned_vocab

logger = logging.getLogger(__name__)

Files = Mapping[str, Sequence[TextFile]]  # the training text of each side
Tokenizers = tuple[Tokenizer | MediaSource, Tokenizer]


class TokenizerOptions(Options):
    """Tokenisation."""

    lower: bool = Field(False, description="Lower-case all text, when translating too.")
    subword: Literal["none", "bpe", "unigram", "char"] = Field(
        "none",
        description="Learn a SentencePiece model, a joint one with -share_vocab; none splits at spaces.",
    )
    src_subword_model: str | None = Field(None, description="Apply this SentencePiece model to the source.")
    tgt_subword_model: str | None = Field(None, description="Apply this SentencePiece model to the target.")
    n_src_feats: int | None = Field(
        None,
        ge=0,
        description=f"Features on each source word{SEPARATOR}f1{SEPARATOR}f2; by default, the first word's.",
    )


class GivenVocabOptions(Options):
    """Vocabulary."""

    src_vocab: str | None = Field(
        None,
        description="A list of source tokens, one a line, best first. Or a `.pt` file (an earlier vocabulary "
        "or a checkpoint), which settles the vocabulary and tokenisation of both sides.",
    )
    tgt_vocab: str | None = Field(None, description="A list of target tokens, one a line, best first.")


class VocabOptions(VocabSizeOptions, GivenVocabOptions):
    """Vocabulary."""

    share_vocab: bool = Field(False, description="One vocabulary for both sides, set by the src options.")


class ReusedLexicon:
    """Keeps the tokenisers and vocabularies of an earlier vocabulary file or checkpoint."""

    def __init__(self, path: str, config: Config) -> None:
        self.inputs = [path]
        self._lexicon = Lexicon.load(path).located(config)

    def tokenizers(self, files: Files) -> Tokenizers:
        return self._lexicon.src_tokenizer, self._lexicon.tgt.tokenizer

    def build(self, tokenizers: Tokenizers, counts: Mapping[str, Counter[str]]) -> Lexicon:
        return self._lexicon


class NewLexicon:
    """Learns or loads the tokenisers, then ranks the tokens that they gave."""

    def __init__(self, config: Config) -> None:
        self._text = text = config.read(TokenizerOptions)
        self._vocab = vocab = config.read(VocabOptions)
        data_type = config.read(DataTypeOptions).data_type
        self._media = None if data_type == "text" else MediaSource.from_config(data_type, config)
        self._model_paths = {"src": text.src_subword_model, "tgt": text.tgt_subword_model}
        list_paths = {"src": vocab.src_vocab, "tgt": vocab.tgt_vocab}
        self.inputs = [path for path in (*self._model_paths.values(), *list_paths.values()) if path]
        if self._media and (
            vocab.share_vocab or vocab.src_vocab or text.src_subword_model or text.n_src_feats
        ):
            raise UserError(
                "-share_vocab, -src_vocab, -src_subword_model and -n_src_feats need a text source."
            )
        if vocab.share_vocab:
            self._check_shared(config)
            if not all(self._model_paths.values()):
                self._model_paths = dict.fromkeys(SIDES, text.src_subword_model or text.tgt_subword_model)
        if text.subword != "none":
            if all(self._model_paths.values()):
                raise UserError("Give either -subword, to learn a model, or the subword models to apply.")
            self._learning = config.read(SubwordLearningOptions)
        encoding = config.read(TextOptions).encoding
        self._word_lists = {
            side: read_word_list(path, encoding=encoding) for side, path in list_paths.items() if path
        }

    def tokenizers(self, files: Files) -> Tokenizers:
        plain = Tokenizer(self._text.lower)
        if self._media:
            return self._media, replace(
                plain, subword_model=self._subword_model("tgt", [(plain, files["tgt"])])
            )
        source = replace(plain, features=self._count_features(files))
        texts = {"src": (source, files["src"]), "tgt": (plain, files["tgt"])}
        if self._vocab.share_vocab and not any(self._model_paths.values()):
            models = [self._subword_model("src", list(texts.values()))] * 2
        else:
            models = [self._subword_model(side, [texts[side]]) for side in SIDES]
        return replace(source, subword_model=models[0]), replace(plain, subword_model=models[1])

    def build(self, tokenizers: Tokenizers, counts: Mapping[str, Counter[str]]) -> Lexicon:
        src, tgt = tokenizers
        if isinstance(src, MediaSource):
            return Lexicon(src, Side(tgt, self._rank("tgt", counts["tgt"], tgt.pieces())))
        words, *features = count_fields(counts["src"], src.features)
        if self._vocab.share_vocab:
            src_vocab = tgt_vocab = self._rank("src", words + counts["tgt"], [*src.pieces(), *tgt.pieces()])
        else:
            src_vocab = self._rank("src", words, src.pieces())
            tgt_vocab = self._rank("tgt", counts["tgt"], tgt.pieces())
        feature_vocabs = tuple(Vocab(_by_frequency(values)) for values in features)
        return Lexicon(Side(src, src_vocab, feature_vocabs), Side(tgt, tgt_vocab))

    def _check_shared(self, config: Config) -> None:
        for option in ("vocab", "vocab_size", "words_min_frequency"):
            src, tgt = getattr(self._vocab, f"src_{option}"), getattr(self._vocab, f"tgt_{option}")
            if f"tgt_{option}" in config.given and src != tgt:
                raise UserError(
                    f"With -share_vocab, -src_{option} serves both sides; leave out -tgt_{option}."
                )

    def _count_features(self, files: Files) -> int:
        given = self._text.n_src_feats
        if given == 0:
            return 0
        refuse_target_features(files["tgt"][0])
        src = first_words(files["src"][0])
        if given is None and src and all("|" in word.strip("|") for word in src):
            logger.warning(
                f"{src[0]} is read as one word; features are joined by {SEPARATOR} (U+FFE8), not by |."
            )
        return given or (src[0].strip(SEPARATOR).count(SEPARATOR) if src else 0)

    def _subword_model(
        self, side: str, texts: Sequence[tuple[Tokenizer, Sequence[TextFile]]]
    ) -> bytes | None:
        if given := self._model_paths[side]:
            return read_subword_model(given)
        if self._text.subword == "none":
            return None
        return learn_subword_model(_clean_lines(texts), self._text.subword, self._learning)

    def _rank(self, side: str, counts: Counter[str], pieces: Sequence[str]) -> Vocab:
        # A piece that the training text happens not to use may still come up in new text.
        ranked = self._word_lists.get(side) or _by_frequency(counts, pieces)
        floor = getattr(self._vocab, f"{side}_words_min_frequency")
        size = getattr(self._vocab, f"{side}_vocab_size")
        frequent = [word for word in ranked if counts[word] >= floor]
        if not frequent:
            raise UserError(f"No token is as frequent as -{side}_words_min_frequency {floor}.")
        return pruned_vocab(frequent, size, self._vocab.vocab_size_multiple)


def lexicon_builder(config: Config) -> NewLexicon | ReusedLexicon:
    given = config.read(GivenVocabOptions)
    stored = [path for path in (given.src_vocab, given.tgt_vocab) if path and path.endswith(".pt")]
    if not stored:
        return NewLexicon(config)
    if given.tgt_vocab not in (None, given.src_vocab):
        raise UserError(f"{stored[0]} settles both sides; give it as -src_vocab and leave out -tgt_vocab.")
    return ReusedLexicon(stored[0], config)


def _by_frequency(counts: Counter[str], unseen: Sequence[str] = ()) -> list[str]:
    return sorted({*counts, *unseen}, key=lambda word: (-counts[word], word))


def _clean_lines(texts: Sequence[tuple[Tokenizer, Sequence[TextFile]]]) -> Iterator[str]:
    for tokenizer, files in texts:
        for file in files:
            if is_stream(file.path):
                raise UserError(f"-subword reads the text twice, so {file} must be a file and not a pipe.")
            yield from map(tokenizer.clean, file.lines())
