"""Deciding how a corpus is tokenised and which tokens get an id."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Literal

from pydantic import Field

from onmtlite.data.lexicon import Lexicon, Side
from onmtlite.data.shards import SIDES
from onmtlite.data.subword import SubwordLearningOptions, learn_subword_model, read_subword_model
from onmtlite.data.tokenizer import Tokenizer
from onmtlite.errors import UserError
from onmtlite.files import is_stream, read_lines
from onmtlite.options import Options, Settings
from onmtlite.vocab import Vocab, pruned_vocab, read_word_list

Files = Mapping[str, Sequence[str]]  # the training text of each side


class TokenizerOptions(Options):
    """Tokenisation."""

    lower: bool = Field(False, description="Lower-case all text, when translating too.")
    subword: Literal["none", "bpe", "unigram", "char"] = Field(
        "none",
        description="Learn a SentencePiece model, a joint one with -share_vocab; none splits at spaces.",
    )
    src_subword_model: str | None = Field(None, description="Apply this SentencePiece model to the source.")
    tgt_subword_model: str | None = Field(None, description="Apply this SentencePiece model to the target.")


class GivenVocabOptions(Options):
    """Vocabulary."""

    src_vocab: str | None = Field(
        None,
        description="A list of source tokens, one a line, best first. Or a `.pt` file (an earlier vocabulary "
        "or a checkpoint), which settles the vocabulary and tokenisation of both sides.",
    )
    tgt_vocab: str | None = Field(None, description="A list of target tokens, one a line, best first.")


class VocabOptions(GivenVocabOptions):
    """Vocabulary."""

    share_vocab: bool = Field(False, description="One vocabulary for both sides, set by the src options.")
    src_vocab_size: int = Field(50000, gt=0, description="Most source tokens, besides the four special ones.")
    tgt_vocab_size: int = Field(50000, gt=0, description="Most target tokens, besides the four special ones.")
    src_words_min_frequency: int = Field(0, ge=0, description="Leave out rarer source tokens.")
    tgt_words_min_frequency: int = Field(0, ge=0, description="Leave out rarer target tokens.")
    vocab_size_multiple: int = Field(
        1, gt=0, le=1024, description="Fill vocabularies up to a multiple of this."
    )


class ReusedLexicon:
    """Keeps the tokenisers and vocabularies of an earlier vocabulary file or checkpoint."""

    def __init__(self, path: str) -> None:
        self.inputs = [path]
        self._lexicon = Lexicon.load(path)

    def tokenizers(self, files: Files) -> dict[str, Tokenizer]:
        return {"src": self._lexicon.src.tokenizer, "tgt": self._lexicon.tgt.tokenizer}

    def build(self, tokenizers: Mapping[str, Tokenizer], counts: Mapping[str, Counter[str]]) -> Lexicon:
        return self._lexicon


class NewLexicon:
    """Learns or loads the tokenisers, then ranks the tokens that they gave."""

    def __init__(self, settings: Settings) -> None:
        self._text = text = settings.read(TokenizerOptions)
        self._vocab = vocab = settings.read(VocabOptions)
        self._model_paths = {"src": text.src_subword_model, "tgt": text.tgt_subword_model}
        list_paths = {"src": vocab.src_vocab, "tgt": vocab.tgt_vocab}
        self.inputs = [path for path in (*self._model_paths.values(), *list_paths.values()) if path]
        if vocab.share_vocab:
            self._check_shared(settings)
            if not all(self._model_paths.values()):
                self._model_paths = dict.fromkeys(SIDES, text.src_subword_model or text.tgt_subword_model)
        if text.subword != "none":
            if all(self._model_paths.values()):
                raise UserError("Give either -subword, to learn a model, or the subword models to apply.")
            self._learning = settings.read(SubwordLearningOptions)
        self._word_lists = {side: _listed_words(path) for side, path in list_paths.items() if path}

    def tokenizers(self, files: Files) -> dict[str, Tokenizer]:
        if self._vocab.share_vocab and not any(self._model_paths.values()):
            return dict.fromkeys(SIDES, self._tokenizer(None, [*files["src"], *files["tgt"]]))
        return {side: self._tokenizer(self._model_paths[side], files[side]) for side in SIDES}

    def build(self, tokenizers: Mapping[str, Tokenizer], counts: Mapping[str, Counter[str]]) -> Lexicon:
        if self._vocab.share_vocab:
            pieces = [*tokenizers["src"].pieces(), *tokenizers["tgt"].pieces()]
            vocabs = dict.fromkeys(SIDES, self._rank("src", counts["src"] + counts["tgt"], pieces))
        else:
            vocabs = {side: self._rank(side, counts[side], tokenizers[side].pieces()) for side in SIDES}
        return Lexicon(*(Side(tokenizers[side], vocabs[side]) for side in SIDES))

    def _check_shared(self, settings: Settings) -> None:
        for option in ("vocab", "vocab_size", "words_min_frequency"):
            src, tgt = getattr(self._vocab, f"src_{option}"), getattr(self._vocab, f"tgt_{option}")
            if f"tgt_{option}" in settings.given and src != tgt:
                raise UserError(
                    f"With -share_vocab, -src_{option} serves both sides; leave out -tgt_{option}."
                )

    def _tokenizer(self, model_path: str | None, paths: Sequence[str]) -> Tokenizer:
        plain = Tokenizer(self._text.lower)
        if model_path:
            return Tokenizer(plain.lower, read_subword_model(model_path))
        if self._text.subword == "none":
            return plain
        if streams := [path for path in paths if is_stream(path)]:
            raise UserError(f"-subword reads the text twice, so {streams[0]} must be a file and not a pipe.")
        lines = (plain.clean(line) for path in paths for line in read_lines(path))
        return Tokenizer(plain.lower, learn_subword_model(lines, self._text.subword, self._learning))

    def _rank(self, side: str, counts: Counter[str], pieces: Sequence[str]) -> Vocab:
        # A piece that the training text happens not to use may still come up in new text.
        ranked = self._word_lists.get(side) or sorted(
            {*counts, *pieces}, key=lambda word: (-counts[word], word)
        )
        floor = getattr(self._vocab, f"{side}_words_min_frequency")
        size = getattr(self._vocab, f"{side}_vocab_size")
        frequent = [word for word in ranked if counts[word] >= floor]
        if not frequent:
            raise UserError(f"No token is as frequent as -{side}_words_min_frequency {floor}.")
        return pruned_vocab(frequent, size, self._vocab.vocab_size_multiple)


def lexicon_builder(settings: Settings) -> NewLexicon | ReusedLexicon:
    given = settings.read(GivenVocabOptions)
    stored = [path for path in (given.src_vocab, given.tgt_vocab) if path and path.endswith(".pt")]
    if not stored:
        return NewLexicon(settings)
    if given.tgt_vocab not in (None, given.src_vocab):
        raise UserError(f"{stored[0]} settles both sides; give it as -src_vocab and leave out -tgt_vocab.")
    return ReusedLexicon(stored[0])


def _listed_words(path: str) -> list[str]:
    if words := read_word_list(path):
        return words
    raise UserError(f"{path} lists no tokens.")
