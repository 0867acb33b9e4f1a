"""The options that the three splitting transforms share."""

from typing import Any

from pydantic import Field

from onmtlite.data.transforms.base import Transform
from onmtlite.data.word_lists import read_word_list
from onmtlite.errors import UserError


class SubwordModelOptions(Transform.Options):
    """Tokenisation."""

    src_subword_model: str | None = Field(None, description="The source's SentencePiece model or BPE codes.")
    tgt_subword_model: str | None = Field(
        None, description="The target's. For a transform, or with -share_vocab, by default the source's."
    )


class SubwordOptions(SubwordModelOptions):
    """Transforms: sentencepiece, bpe and onmt_tokenize."""

    src_subword_nbest: int = Field(
        1, ge=-1, le=512, description="SentencePiece samples among this many splits; -1 is all, 1 is off."
    )
    tgt_subword_nbest: int = Field(1, ge=-1, le=512, description="The same for the target.")
    src_subword_alpha: float = Field(
        0, ge=0, le=1, description="The sharpness of that sampling, or the rate of BPE dropout."
    )
    tgt_subword_alpha: float = Field(0, ge=0, le=1, description="The same for the target.")
    src_subword_vocab: str = Field("", description="Tokens and their counts, for -src_vocab_threshold.")
    tgt_subword_vocab: str = Field("", description="The same for the target.")
    src_vocab_threshold: int = Field(
        0, ge=0, description="Split subwords that are rarer than this in -src_subword_vocab."
    )
    tgt_vocab_threshold: int = Field(0, ge=0, description="The same for the target.")

    def of(self, side: str, name: str) -> Any:
        return getattr(self, f"{side}_{name}")

    def model_path(self, side: str) -> str:
        if path := self.of(side, "subword_model") or self.src_subword_model:
            return path
        raise UserError("A subword transform needs its model as -src_subword_model.")

    def allowed_subwords(self, side: str) -> list[str]:
        """Empty if all are."""
        path, threshold = self.of(side, "subword_vocab"), self.of(side, "vocab_threshold")
        return read_word_list(path, threshold) if path and threshold else []
