"""From aligned text files to prepared data."""

from typing import Any

from onmtlite.api.calls import PathLike, our_errors, settings_of
from onmtlite.data.aligned import TextOptions, idle_text_options
from onmtlite.data.encoding import LengthOptions
from onmtlite.data.lexicon_builder import TokenizerOptions, VocabOptions
from onmtlite.data.media.source import MEDIA, DataTypeOptions, FolderOptions
from onmtlite.data.preprocessor import CorpusOptions, Preprocessor
from onmtlite.data.subword import SubwordLearningOptions
from onmtlite.options import Settings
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
        settings = settings_of("preprocess", {"config": config, **options})
        run(settings)
    return settings.read(CorpusOptions).save_data


def run(settings: Settings) -> None:
    is_text = settings.read(DataTypeOptions).data_type == "text"
    if not is_text or any(name in settings.given for name in _OWN_TOKENS):
        settings.withdraw("subword")
    if not is_text or any(name in settings.given for name in _OWN_TARGET_VOCABULARY):
        settings.withdraw("share_vocab")
    preprocessor = Preprocessor(settings)
    settings.note_unread([*idle_text_options(preprocessor.texts), *(() if is_text else _FOR_TEXT_SOURCES)])
    preprocessor.run()
