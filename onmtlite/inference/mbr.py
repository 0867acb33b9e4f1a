"""Minimum Bayes risk decoding: of many candidates, the one that agrees most with them all."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from pydantic import Field

from onmtlite.errors import UserError, require_extra
from onmtlite.inference.results import Output
from onmtlite.options import Config, Options
from onmtlite.search.base import SearchOptions

# CTranslate2 has no epsilon sampling.
_EPSILON_SAMPLING = {"random_sampling_epsilon": 0.02}
_TOP_K_SAMPLING = {"random_sampling_topk": 10, "random_sampling_temp": 0.7}
_SAMPLING_FLAGS = {"random_sampling_epsilon", "random_sampling_topk", "random_sampling_topp"}


class MbrOptions(Options):
    """Minimum Bayes risk."""

    mbr: int = Field(
        0,
        ge=0,
        le=1024,
        description="Draw N samples and output the one with the best mean chrF against all; 0 is off.",
    )


def read_mbr_search(config: Config, candidates: int, engine: str) -> SearchOptions:
    """The search options, with a way of sampling unless the user chose one."""
    require_extra("fastchrf", "mbr")
    sampling = _TOP_K_SAMPLING if engine == "ctranslate2" else _EPSILON_SAMPLING
    search = config.read(SearchOptions, {} if _SAMPLING_FLAGS & config.values().keys() else sampling)
    if search.n_best > candidates:
        raise UserError(f"-n_best {search.n_best} is more than the {candidates} candidates of -mbr.")
    return search


def least_risky(outputs: Sequence[Output]) -> list[Output]:
    """The distinct outputs, ranked and scored by their mean chrF."""
    ranking = rank_by_agreement([output.text for output in outputs])
    return [replace(outputs[place], score=chrf) for place, chrf in ranking]


def rank_by_agreement(texts: Sequence[str]) -> list[tuple[int, float]]:
    """The first place of each distinct text and its mean chrF against all of them, best first."""
    from fastchrf import pairwise_chrf

    if not texts:
        return []
    counts = Counter(texts)
    distinct = list(counts)
    (chrf,) = pairwise_chrf([distinct], [distinct])  # [hypothesis, reference]
    means = np.average(chrf, axis=1, weights=list(counts.values()))
    return [(texts.index(distinct[n]), float(means[n])) for n in (-means).argsort(kind="stable")]
