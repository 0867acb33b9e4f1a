"""`onmtlite preprocess`."""

from onmtlite.data.encoding import LengthOptions
from onmtlite.data.lexicon_builder import TokenizerOptions, VocabOptions
from onmtlite.data.preprocessor import CorpusOptions, Preprocessor
from onmtlite.data.subword import SubwordLearningOptions
from onmtlite.options import Settings

OPTIONS = (CorpusOptions, TokenizerOptions, SubwordLearningOptions, VocabOptions, LengthOptions)


def run(settings: Settings) -> None:
    preprocessor = Preprocessor(settings)
    settings.note_unread()
    preprocessor.run()
