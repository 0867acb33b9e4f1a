"""From aligned text files to prepared data."""

from typing import Any

from onmtlite.api.calls import PathLike, config_of, our_errors
from onmtlite.data.aligned import TextOptions, idle_text_options
from onmtlite.data.encoding import LengthOptions
from onmtlite.data.lexicon_builder import TokenizerOptions, VocabOptions
from onmtlite.data.media.source import MEDIA, DataTypeOptions, FolderOptions
from onmtlite.data.preprocessor import CorpusOptions, Preprocessor
from onmtlite.data.subword import SubwordLearningOptions
from onmtlite.options import Config, Origin
from onmtlite.options.presets import PresetOptions

OPTIONS = (
    PresetOptions,
    CorpusOptions,
    TextOptions,
    TokenizerOptions,
    SubwordLearningOptions,
    VocabOptions,
    LengthOptions,
    DataTypeOptions,
    FolderOptions,
    *MEDIA.values(),
)
_FOR_TEXT_SOURCES = ("src_seq_length", "src_seq_length_trunc", "src_vocab_size", "src_words_min_frequency")
# A preset gives way to these.
_OWN_TOKENS = ("src_subword_model", "tgt_subword_model", "src_vocab", "tgt_vocab", "train_align")
_OWN_TARGET_VOCABULARY = ("tgt_vocab", "tgt_vocab_size", "tgt_words_min_frequency")


def preprocess(config: PathLike | None = None, **options: Any) -> str:
    """As `onmtlite preprocess`, with a keyword for each flag. Returns the prefix that `train` takes."""
    with our_errors():
        resolved = config_of("preprocess", {"config": config, **options})
        run(resolved)
    return resolved.read(CorpusOptions).save_data


def run(config: Config) -> None:
    is_text = config.read(DataTypeOptions).data_type == "text"
    if not is_text or any(name in config.given for name in _OWN_TOKENS):
        config = config.without(["subword"], Origin.PRESET)
    if not is_text or any(name in config.given for name in _OWN_TARGET_VOCABULARY):
        config = config.without(["share_vocab"], Origin.PRESET)
    preprocessor = Preprocessor(config)
    config.note_unread([*idle_text_options(preprocessor.texts), *(() if is_text else _FOR_TEXT_SOURCES)])
    preprocessor.run()
