"""The text that subword models learn from, and the model files of build_vocab's `-learn_subwords`."""

import io
import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import redirect_stderr
from itertools import islice
from pathlib import Path

from pydantic import Field
from subword_nmt.learn_bpe import learn_bpe

from onmtlite.data.corpora.sources import Corpora
from onmtlite.data.shards import SIDES
from onmtlite.data.subword import SubwordLearningOptions, learn_subword_model
from onmtlite.data.transforms.onmt_tokenize import OnmtTokenize
from onmtlite.errors import UserError
from onmtlite.io.files import atomic_path, is_stream
from onmtlite.options import Config, Options

logger = logging.getLogger(__name__)

_MARKS = "￭▁"  # pyonmttok takes them off before it applies BPE


class LearnOptions(Options):
    """Learning subwords."""

    learn_subwords: bool = Field(
        False, description="First learn the transform's model from both sides, as -src_subword_model."
    )
    learn_subwords_size: int = Field(32000, gt=3, description="Its subwords, or merges for BPE.")

    def idle(self) -> set[str]:
        return set() if self.learn_subwords else {"learn_subwords_size"}


def clean_lines(corpora: Corpora, sides: Sequence[str], lines: int | None = None) -> Iterator[str]:
    """The first `lines` of these sides of each training corpus."""
    for side in sides:
        for pipeline in corpora.train:
            if is_stream((text := pipeline.sides[SIDES.index(side)]).path):
                raise UserError(
                    f"Learning subwords reads the text twice, so {text} must be a file and not a pipe."
                )
            yield from map(getattr(pipeline, side).clean, islice(pipeline.lines(SIDES.index(side)), lines))


def model_paths(config: Config) -> list[str]:
    options = config.read(OnmtTokenize.Options)
    return list(dict.fromkeys(options.model_path(side) for side in SIDES))


def learn_subwords(corpora: Corpora, config: Config, lines: int | None, seed: int) -> None:
    """The corpora have no transforms yet."""
    options, size = config.read(OnmtTokenize.Options), config.read(LearnOptions).learn_subwords_size
    named = {name for own in corpora for name in own.transform_names}
    kinds = named & {"sentencepiece", "bpe"} or {options.src_subword_type} - {"none"}
    if len(kinds) != 1:
        raise UserError(
            "-learn_subwords needs one kind of model: transform sentencepiece or bpe, or -src_subword_type."
        )
    if kinds == {"sentencepiece"}:
        learning = SubwordLearningOptions(subword_vocab_size=size, seed=seed)
        model = learn_subword_model(clean_lines(corpora, SIDES, lines), "unigram", learning)
    else:
        words: Counter[str] = Counter()
        for side in SIDES:
            splitter = OnmtTokenize.without_subwords(options, side) if "onmt_tokenize" in named else None
            for tokens in map(str.split, clean_lines(corpora, [side], lines)):
                words.update((t.strip(_MARKS) for t in splitter.apply(tokens, None)) if splitter else tokens)
        if "onmt_tokenize" in named:  # it never splits a placeholder, such as case markup
            words = Counter({word: times for word, times in words.items() if not word.startswith("｟")})
        model = _learn_codes(words, size)
    for path in model_paths(config):
        with atomic_path(path) as temporary:
            Path(temporary).write_bytes(model)
        logger.info("Wrote the subword model %s.", path)


def _learn_codes(words: Counter[str], merges: int) -> bytes:
    if not any(len(word) > 1 and times > 1 for word, times in words.items()):
        raise UserError("No word of two or more characters comes twice, so BPE has nothing to merge.")
    codes = io.StringIO()
    with redirect_stderr(io.StringIO()):  # it draws a progress bar, terminal or not
        learn_bpe([f"{word} {times}" for word, times in words.items() if word], codes, merges, is_dict=True)
    return codes.getvalue().encode()
