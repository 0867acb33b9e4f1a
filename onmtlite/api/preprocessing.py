"""From aligned text files to prepared data."""

import os
from contextlib import suppress
from itertools import islice
from typing import Any

from onmtlite import registry
from onmtlite.api.arguments import CommonOptions
from onmtlite.api.calls import PathLike, config_of, our_errors
from onmtlite.data import preprocessing
from onmtlite.data.corpora.reader import ThreadOptions
from onmtlite.data.corpora.sources import listed_data_type
from onmtlite.data.preprocessing import CORPUS_OPTIONS, PreprocessOptions
from onmtlite.data.subword import SubwordLearningOptions
from onmtlite.errors import UserError
from onmtlite.io.files import read_lines
from onmtlite.options import Config, Origin
from onmtlite.options.presets import PresetOptions
from onmtlite.options.presets.auto import subword_count

_ALPHABET_LINES = 20_000

OPTIONS = (
    PresetOptions,
    PreprocessOptions,
    *CORPUS_OPTIONS,
    SubwordLearningOptions,
    ThreadOptions,
    registry.transforms,
)
_OWN_TOKENS = ("src_subword_model", "tgt_subword_model", "src_vocab", "tgt_vocab", "train_align")
_OWN_TARGET_VOCABULARY = ("tgt_vocab", "tgt_vocab_size", "tgt_words_min_frequency")
_FOR_TRANSCRIPTS = {"subword": "char", "tgt_seq_length": 448}  # they are plain text, and read by character


def preprocess(config: PathLike | None = None, **options: Any) -> str:
    """As `onmtlite preprocess`, with a keyword for each flag. Returns the prefix that `train` takes."""
    with our_errors():
        resolved = config_of("preprocess", {"config": config, **options})
        run(resolved)
    return resolved.read(PreprocessOptions).save_data


def run(config: Config) -> None:
    preprocessing.preprocess(fit_preset_to_data(config), config.read(CommonOptions).plugins)


def fit_preset_to_data(config: Config) -> Config:
    """A preset skips the settings that the data rules out: it learns no subwords if a model is given."""
    if (listed := listed_data_type(config)) != "text":
        config = config.with_values(Origin.DATA, {"data_type": listed})
    is_text = config.values().get("data_type", "text") == "text"
    if not is_text or any(name in config.given for name in _OWN_TOKENS):
        config = config.without(["subword"], Origin.PRESET)
    if not is_text or any(name in config.given for name in _OWN_TARGET_VOCABULARY):
        config = config.without(["share_vocab"], Origin.PRESET)
    sources = config.values().get("train_src", [])
    if config.given.get("preset") == "auto" and sources and all(map(os.path.isfile, sources)):
        files = filter(os.path.isfile, [*sources, *config.values().get("train_tgt", [])])
        count = subword_count(sum(map(os.path.getsize, sources)), len(set().union(*map(_alphabet, files))))
        config = config.with_values(Origin.PRESET, {"subword_vocab_size": count}, "auto")
    if listed != "text" and not config.given.keys() & {*_OWN_TOKENS, "transforms"}:
        config = config.with_values(Origin.PRESET, _FOR_TRANSCRIPTS, "manifest")
    return config


def _alphabet(path: str) -> set[str]:
    """Of the file's first lines. It may be no text, or have faults, which preprocessing will name."""
    found: set[str] = set()
    with suppress(UserError):
        for line in islice(read_lines(path), _ALPHABET_LINES):
            found.update(line)
    return found
