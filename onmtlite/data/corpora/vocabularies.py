"""The vocabulary files of a `data:` block: build_vocab writes them, and train reads them."""

from collections.abc import Collection, Mapping

from pydantic import Field

from onmtlite.data.corpora.pipeline import Pipeline
from onmtlite.data.lexicon import Lexicon, Side
from onmtlite.data.shards import SIDES
from onmtlite.data.tokenizer import Tokenizer
from onmtlite.data.vocab_sizes import VocabSizeOptions
from onmtlite.data.word_lists import read_word_list
from onmtlite.errors import UserError
from onmtlite.io.files import is_stream
from onmtlite.io.storage import is_file
from onmtlite.options import Config, Options
from onmtlite.options.config_file import read_mapping
from onmtlite.vocab import Vocab, pruned_vocab


class VocabFileOptions(Options):
    """Vocabulary (with a `data:` block)."""

    src_vocab: str | None = Field(None, description="Source tokens, one a line with its count, best first.")
    tgt_vocab: str | None = Field(None, description="The same for the target.")
    share_vocab: bool = Field(False, description="-src_vocab serves both sides.")
    src_feats_vocab: str = Field(
        "{}", description="Each feature's file, as a mapping; by default SRC_VOCAB_feat0, SRC_VOCAB_feat1, …"
    )

    def path(self, side: str) -> str:
        name = "src_vocab" if self.share_vocab else f"{side}_vocab"
        if not (path := getattr(self, name)):
            raise UserError(
                f"A `data:` block needs -{name}{'' if name == 'src_vocab' else ', or -share_vocab'}."
            )
        return path

    def feature_paths(self, pipeline: Pipeline) -> list[str]:
        named = read_mapping("src_feats_vocab", self.src_feats_vocab)
        names = list(pipeline.corpus.src_feats) or [""] * pipeline.src.features
        return [str(named.get(name, f"{self.path('src')}_feat{number}")) for number, name in enumerate(names)]


def read_lexicon(
    config: Config, pipelines: Collection[Pipeline], tokenizers: Mapping[str, Tokenizer]
) -> Lexicon:
    files, sizes = config.read(VocabFileOptions), config.read(VocabSizeOptions)

    def vocab(side: str) -> Vocab:
        served = SIDES if files.share_vocab else [side]
        steps = (step for pipeline in pipelines for own in served for step in getattr(pipeline, own).steps)
        added = list(dict.fromkeys(token for step in steps for token in step.added_tokens()))
        words = _listed(files.path(side), getattr(sizes, f"{side}_words_min_frequency"))
        kept = Vocab(words).words[: getattr(sizes, f"{side}_vocab_size")]
        return pruned_vocab([*kept, *added], len(kept) + len(added), sizes.vocab_size_multiple)

    src = vocab("src")
    features = tuple(Vocab(_listed(path, 0)) for path in files.feature_paths(next(iter(pipelines))))
    return Lexicon(
        Side(tokenizers["src"], src, features),
        Side(tokenizers["tgt"], src if files.share_vocab else vocab("tgt")),
    )


def _listed(path: str, floor: int) -> list[str]:
    if not (is_file(path) or is_stream(path)):
        raise UserError(f"There is no vocabulary {path}; run onmt_build_vocab with the same -config first.")
    if path.endswith(".pt"):
        raise UserError(
            f"{path} is no list of tokens; with a `data:` block, run onmt_build_vocab to write one."
        )
    return read_word_list(path, floor)
