"""`onmtlite preprocess`."""

from onmtlite.data.encoding import LengthOptions
from onmtlite.data.lexicon_builder import TokenizerOptions, VocabOptions
from onmtlite.data.media.source import MEDIA, DataTypeOptions, FolderOptions
from onmtlite.data.preprocessor import CorpusOptions, Preprocessor
from onmtlite.data.subword import SubwordLearningOptions
from onmtlite.options import Settings

OPTIONS = (
    CorpusOptions,
    TokenizerOptions,
    SubwordLearningOptions,
    VocabOptions,
    LengthOptions,
    DataTypeOptions,
    FolderOptions,
    *MEDIA.values(),
)
_FOR_TEXT_SOURCES = ("src_seq_length", "src_seq_length_trunc", "src_vocab_size", "src_words_min_frequency")


def run(settings: Settings) -> None:
    preprocessor = Preprocessor(settings)
    is_text = settings.read(DataTypeOptions).data_type == "text"
    settings.note_unread(() if is_text else _FOR_TEXT_SOURCES)
    preprocessor.run()
