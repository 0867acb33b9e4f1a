"""Search over a part of the target vocabulary. To search, a token's id is its place among the candidates."""

from collections.abc import Sequence
from copy import copy
from dataclasses import astuple, dataclass, replace
from typing import Any, TypeVar

import numpy as np
from torch import Tensor, nn

from onmtlite.batch import Source, State
from onmtlite.errors import UserError
from onmtlite.inference.scorer import EnsembleScorer, ModelScorer
from onmtlite.models.generators.softmax import SoftmaxGenerator
from onmtlite.models.layers.matmul import RepeatedMatmul
from onmtlite.search.base import BetweenSteps, Candidate, Request, Scorer, SearchOptions
from onmtlite.search.beam import beam_search
from onmtlite.vocab import SpecialIds

Module = TypeVar("Module", bound=nn.Module)


def require_plain_softmax(members: Sequence[ModelScorer]) -> None:
    if any(type(member.model.generator) is not SoftmaxGenerator for member in members):
        raise UserError("-shortlist needs -generator_function softmax, without -copy_attn.")
    if any(member.ctc_weight for member in members):
        raise UserError("-shortlist cannot narrow this model's CTC scores; set -ctc_weight 0.")


def search_among(
    candidates: np.ndarray,
    scorer: ModelScorer | EnsembleScorer,
    src: Source,
    options: SearchOptions,
    requests: Sequence[Request],
    between_steps: BetweenSteps | None = None,
) -> list[list[Candidate]]:
    """As `beam_search`, with probabilities normalised over the candidates and the prefixes' tokens."""
    unk, pad, start, eos, never_output = astuple(scorer.specials)
    forced = (token for request in requests for token in request.prefix)
    ids = sorted({*candidates.tolist(), unk, pad, start, eos, *forced})
    places = {token: place for place, token in enumerate(ids)}
    banned = tuple(places[token] for token in never_output if token in places)
    specials = SpecialIds(places[unk], places[pad], places[start], places[eos], banned)
    requests = [
        replace(
            request,
            prefix=tuple(places[token] for token in request.prefix),
            repeatable=tuple(places[token] for token in request.repeatable if token in places),
        )
        for request in requests
    ]
    on_device = src.layout.tensor(np.array(ids))
    if isinstance(scorer, EnsembleScorer):
        scorer = replace(scorer, members=[_narrowed(member, on_device) for member in scorer.members])
    else:
        scorer = _narrowed(scorer, on_device)
    return [
        [replace(hypothesis, ids=[ids[place] for place in hypothesis.ids]) for hypothesis in found]
        for found in beam_search(
            _ReadingPlaces(scorer, on_device, specials), src, options, requests, between_steps
        )
    ]


@dataclass(frozen=True)
class _ReadingPlaces:
    scorer: Scorer
    ids: Tensor
    specials: SpecialIds  # as places

    def start(self, src: Source, attention: bool) -> State:
        return self.scorer.start(src, attention)

    def step(self, tokens: Tensor, position: int, state: Any) -> tuple[Tensor, Tensor | None]:
        return self.scorer.step(self.ids[tokens], position, state)


class _SomeOutputs(nn.Module):
    def __init__(self, projection: nn.Linear, ids: Tensor) -> None:
        super().__init__()
        self._matmul = RepeatedMatmul(projection.weight[ids])
        self._bias = None if projection.bias is None else projection.bias[ids]

    def forward(self, x: Tensor) -> Tensor:
        return self._matmul(x, self._bias)


def _narrowed(scorer: ModelScorer, ids: Tensor) -> ModelScorer:
    generator = scorer.model.generator
    narrow = _with_child(generator, "projection", _SomeOutputs(generator.projection, ids))
    return replace(scorer, model=_with_child(scorer.model, "generator", narrow))


def _with_child(module: Module, name: str, child: nn.Module) -> Module:
    """A twin that shares all else. The original stays as it is, since other batches are using it."""
    twin = copy(module)
    twin._modules = {**module._modules, name: child}
    return twin
