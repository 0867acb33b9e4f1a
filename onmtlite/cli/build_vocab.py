"""`onmtlite build_vocab`."""

from onmtlite import registry
from onmtlite.api.arguments import CommonOptions
from onmtlite.data.aligned import TextOptions
from onmtlite.data.corpora.pipeline import PipelineOptions
from onmtlite.data.corpora.subword_learning import LearnOptions
from onmtlite.data.corpora.tokenizers import WordOptions
from onmtlite.data.corpora.vocab_builder import BuildVocabOptions, SampleFolderOptions, build_vocab
from onmtlite.data.corpora.vocabularies import VocabFileOptions
from onmtlite.options import Config

OPTIONS = (
    BuildVocabOptions,
    SampleFolderOptions,
    PipelineOptions,
    WordOptions,
    TextOptions,
    VocabFileOptions,
    LearnOptions,
    registry.transforms,
)


def run(config: Config) -> None:
    build_vocab(config, config.read(CommonOptions).plugins)
