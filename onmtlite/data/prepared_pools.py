"""Prepared data, shuffled into pools, and mixed by weight if its corpora have names."""

from functools import lru_cache
from typing import Annotated, Self

import numpy as np
from pydantic import Field, model_validator

from onmtlite.data.prepared import Dataset, Examples
from onmtlite.options import Options

POOL_EXAMPLES = 100_000  # sorted by length together


class WeightOptions(Options):
    """Data."""

    data_ids: list[str] = Field([], description="Train on these of preprocess's -train_ids, mixed by weight.")
    data_weights: list[Annotated[int, Field(gt=0)]] = Field([1], description="One for each, or one for all.")

    @model_validator(mode="after")
    def _one_weight_each(self) -> Self:
        if len(self.data_weights) not in (1, len(self.data_ids)):
            raise ValueError("-data_weights must have a weight for each of -data_ids")
        return self

    def idle(self) -> set[str]:
        return set() if self.data_ids else {"data_weights"}


class PreparedPools:
    """With weights, an epoch has as many examples as the corpora together, and each gives its share."""

    def __init__(self, dataset: Dataset, options: WeightOptions, is_weighted: bool = True) -> None:
        self._dataset = dataset
        self._corpora = list(map(dataset.examples_of, options.data_ids))
        self._quotas = list(map(len, self._corpora))
        if is_weighted and self._corpora:
            weights = np.broadcast_to(options.data_weights, len(self._corpora)).astype(float)
            self._quotas = [max(round(sum(self._quotas) * share), 1) for share in weights / weights.sum()]
        self.size = [*dataset.size, *self._quotas]
        self.pools = -(-(sum(self._quotas) or len(dataset)) // POOL_EXAMPLES)
        self._pools_of = lru_cache(1)(self._shuffle)

    def pool(self, seed: int, epoch: int, number: int) -> Examples:
        return Examples(self._dataset, self._pools_of(seed, epoch)[number])

    def close(self) -> None:
        self._pools_of.cache_clear()

    def _shuffle(self, seed: int, epoch: int) -> list[np.ndarray]:
        random = np.random.default_rng([seed, epoch])
        # A small corpus comes round several times; a large one gives a fresh sample.
        shares = [
            np.resize(random.permutation(own), n) for own, n in zip(self._corpora, self._quotas, strict=True)
        ]
        return np.array_split(
            random.permutation(np.concatenate(shares) if shares else len(self._dataset)), self.pools
        )
