"""Untrained checkpoints, and translating in one call."""

import torch

from onmtlite.checkpoint.format import Snapshot, data_shape, weights_of, write_checkpoint
from onmtlite.data.lexicon import Lexicon, Side
from onmtlite.data.tokenizer import Tokenizer
from onmtlite.models.builder import ModelSpec
from onmtlite.options import Config
from onmtlite.vocab import Vocab
from tests.helpers import TINY, VOCAB, read_lines, run

SOURCES = ["a b c", "h", "d e f g a a b"]
TARGETS = ["c b", "h h h a", "g"]


def random_checkpoint(features=0, lexicon=None, step=1, training=None, **options):
    src = Side(Tokenizer(features=features), VOCAB, (Vocab("xy"),) * features)
    lexicon = lexicon or Lexicon(src, Side(Tokenizer(), VOCAB))
    spec = ModelSpec.read(Config(TINY | options))
    weights = weights_of(spec.build(data_shape(lexicon)))
    drawn = {name: torch.randn_like(weight) / 2 for name, weight in weights.items()}
    write_checkpoint(path := f"m_step_{step}.pt", spec, lexicon, Snapshot(step, drawn, training or {}))
    return path


def translate(flags):
    run(f"translate {flags} -output out")
    return read_lines("out")
