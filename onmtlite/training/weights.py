"""Starting from pretrained word vectors, and keeping parts of a model as they are."""

import logging
import pickle
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Self

import torch
from pydantic import Field, field_validator, model_validator
from torch import Tensor, nn

from onmtlite.checkpoint.rows import side_of
from onmtlite.data.aligned import check_encoding
from onmtlite.data.lexicon import Lexicon, Side
from onmtlite.data.word_vectors import read_word_vectors
from onmtlite.errors import UserError
from onmtlite.io.storage import local_path
from onmtlite.models.embeddings.base import Embeddings
from onmtlite.models.seq2seq import Seq2Seq
from onmtlite.options import Options

logger = logging.getLogger(__name__)


class WordVectorOptions(Options):
    """Pretrained word vectors and freezing."""

    both_embeddings: str | None = Field(
        None, description="A GloVe, word2vec or fastText text file for both sides."
    )
    src_embeddings: str | None = Field(None, description="Such a file for the source.")
    tgt_embeddings: str | None = Field(None, description="Such a file for the target.")
    embeddings_encoding: str = Field("utf-8", description="The -encoding of those files.")
    pre_word_vecs_enc: str | None = Field(
        None, description="A source embedding from tools/embeddings_to_torch.py."
    )
    pre_word_vecs_dec: str | None = Field(
        None, description="A target embedding from tools/embeddings_to_torch.py."
    )

    _known_encoding = field_validator("embeddings_encoding")(check_encoding)

    def idle(self) -> set[str]:
        has_text = self.both_embeddings or self.src_embeddings or self.tgt_embeddings
        return set() if has_text else {"embeddings_encoding"}

    @model_validator(mode="after")
    def _one_file_a_side(self) -> Self:
        for side in (
            (self.src_embeddings, self.pre_word_vecs_enc),
            (self.tgt_embeddings, self.pre_word_vecs_dec),
        ):
            if sum(path is not None for path in (self.both_embeddings, *side)) > 1:
                raise ValueError("Give each side its pretrained vectors through one option only")
        return self


class FreezeOptions(Options):
    """Pretrained word vectors and freezing."""

    freeze_word_vecs_enc: bool = Field(False, description="Do not train the source word vectors.")
    freeze_word_vecs_dec: bool = Field(False, description="Do not train the target word vectors.")
    freeze_encoder: bool = Field(False, description="Do not train the encoder's layers or front end.")
    freeze_decoder: bool = Field(False, description="Do not train the decoder's layers.")


def load_word_vectors(model: Seq2Seq, lexicon: Lexicon, options: WordVectorOptions) -> None:
    sides = (
        ("src", model.src_embeddings, lexicon.src, options.src_embeddings, options.pre_word_vecs_enc),
        ("tgt", model.tgt_embeddings, lexicon.tgt, options.tgt_embeddings, options.pre_word_vecs_dec),
    )
    vocabs = [side.vocab for side in (lexicon.src, lexicon.tgt) if isinstance(side, Side)]
    read = partial(read_word_vectors, encoding=options.embeddings_encoding)
    both = read(options.both_embeddings, vocabs) if options.both_embeddings else None
    for name, embeddings, side, text_path, table_path in sides:
        if not (both or text_path or table_path):
            continue
        if not (isinstance(side, Side) and isinstance(embeddings, Embeddings)):
            raise UserError("The source has no words to give vectors to; use -tgt_embeddings.")
        vectors = read(text_path, [side.vocab]) if text_path else both
        if vectors:
            _fill(embeddings.words, torch.from_numpy(vectors.table(side.vocab, name)), vectors.path)
        elif table_path:
            _fill(embeddings.words, _read_table(table_path), table_path)


def freeze_parts(model: Seq2Seq, options: FreezeOptions) -> None:
    if options.freeze_word_vecs_enc:
        if not isinstance(model.src_embeddings, Embeddings):
            raise UserError("-freeze_word_vecs_enc needs a text source.")
        model.src_embeddings.words.requires_grad_(False)
    if options.freeze_encoder and not isinstance(model.src_embeddings, Embeddings):
        model.src_embeddings.requires_grad_(False)
    elif options.freeze_encoder and not list(model.encoder.parameters()):
        logger.warning("-freeze_encoder has no effect: this encoder has no weights.")
    for is_frozen, part in (
        (options.freeze_word_vecs_dec, model.tgt_embeddings.words),
        (options.freeze_encoder, model.encoder),
        (options.freeze_decoder, model.decoder),
    ):
        if is_frozen:
            part.requires_grad_(False)


def unfreeze_rows(model: Seq2Seq, lexicon: Lexicon, tokens: Mapping[str, Sequence[str]]) -> dict[str, Tensor]:
    """For each frozen weight that has rows for these tokens of each side: the rows that are to be trained."""
    rows = {}
    for name, weight in model.named_parameters():
        if (own := tokens.get(side := side_of(name))) and not weight.requires_grad:
            rows[name] = torch.tensor(lexicon.sides[side].vocab.encode(own), device=weight.device)
            weight.requires_grad_()
    return rows


def _read_table(path: str) -> Tensor:
    try:
        table = torch.load(local_path(path), "cpu", weights_only=True)
    except (pickle.UnpicklingError, RuntimeError, EOFError, KeyError, IndexError, ValueError):
        table = None
    if not isinstance(table, Tensor) or table.dim() != 2:
        raise UserError(f"{path} is not a saved [words, width] tensor. For a text file, use -src_embeddings.")
    return table


@torch.no_grad()
def _fill(words: nn.Embedding, table: Tensor, path: str) -> None:
    """A zero row stands for a missing word, which keeps its random vector."""
    if len(table) != words.num_embeddings:
        raise UserError(
            f"{path} has {len(table)} rows, but the vocabulary has {words.num_embeddings} tokens."
        )
    width, found = min(table.shape[1], words.embedding_dim), table.any(dim=1)
    if table.shape[1] != words.embedding_dim:
        logger.warning(
            f"{path} is {table.shape[1]} wide and the model {words.embedding_dim}; {width} columns are used."
        )
    words.weight[found, :width] = table[found, :width].to(words.weight)
