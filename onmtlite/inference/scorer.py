"""A model as search sees it."""

import torch
from torch import Tensor

from onmtlite.batch import Packed, State
from onmtlite.models.seq2seq import Seq2Seq
from onmtlite.search.base import SearchOptions
from onmtlite.search.beam import beam_search


class ModelScorer:
    def __init__(self, model: Seq2Seq) -> None:
        self._model = model

    def start(self, src: Packed) -> State:
        return self._model.decoder.start(self._model.encode(src))

    def step(self, tokens: Tensor, position: int, state: State) -> Tensor:
        x = self._model.tgt_embeddings(tokens, torch.full_like(tokens, position))
        return self._model.generator.log_probs(self._model.decoder.step(x, state))


def greedy_ids(model: Seq2Seq, src: Packed) -> list[list[int]]:
    found = beam_search(ModelScorer(model), src, SearchOptions(beam_size=1))
    return [hypotheses[0].ids if hypotheses else [] for hypotheses in found]
