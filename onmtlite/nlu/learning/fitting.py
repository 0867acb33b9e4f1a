"""Training a network with the toolkit's loop, optimiser, schedule and clipping."""

import logging
import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import torch
from threadpoolctl import threadpool_limits

from onmtlite.errors import UserError
from onmtlite.nlu.learning.corpus import Corpus
from onmtlite.nlu.learning.network import Batch, Network
from onmtlite.nlu.learning.progress import with_progress
from onmtlite.nlu.learning.recipe import Plan, Shape
from onmtlite.options import Config
from onmtlite.runtime.devices import limit_kernel_caches
from onmtlite.training.loop import Loop
from onmtlite.training.updater import Updater, UpdaterSpec

logger = logging.getLogger(__name__)

PEAK_RATE = 0.01
WEIGHT_DECAY = 0.05
STEPS = 10
FEWEST_STEPS = 100
MOST_STEPS = 2200
FEWEST_EPOCHS = 5


@dataclass
class _Fitting(Loop[Batch]):
    network: Network
    updater: Updater

    def update(self, work: Batch, step: int) -> None:
        (self.network.loss(work) / len(work.lengths)).backward()
        self.updater.update(step)

    def diverged(self, sign: str) -> UserError:
        return UserError(f"Training has diverged: {sign}. Lower learning_rate.")


def batch_size_for(examples: int) -> int:
    return 16 if examples < 400 else 32 if examples < 4000 else 64


def enough_epochs(examples: int) -> int:
    """Few examples need many passes and many need few, so the steps grow more slowly than the data."""
    steps = min(max(STEPS * examples**0.6, FEWEST_STEPS), MOST_STEPS)
    return max(math.ceil(steps / math.ceil(examples / batch_size_for(examples))), FEWEST_EPOCHS)


def fit(corpus: Corpus, shape: Shape, plan: Plan, start: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """The trained weights. Those in `start` replace the random ones, except where they are NaN."""
    batch_size = batch_size_for(len(corpus))
    batches = math.ceil(len(corpus) / batch_size)
    epochs = math.ceil(min(enough_epochs(len(corpus)), plan.most_epochs) * plan.epoch_fraction)
    logger.info("%s: %d epochs over %d examples.", plan.title, epochs, len(corpus))
    limit_kernel_caches()
    with _repeatable(plan):
        widths = corpus.sparse.shape[1], corpus.dense.shape[1]
        network = Network(shape, *widths, corpus.intent_count, corpus.scheme)
        weights = {name: weight.numpy() for name, weight in network.state_dict().items()}
        for name, old in start.items():
            np.copyto(weights[name], old, where=~np.isnan(old))
        rng, steps = np.random.default_rng(plan.seed), epochs * batches
        updater = _updater(network, steps, plan)
        all_batches = (batch for _ in range(epochs) for batch in corpus.epoch(batch_size, rng))
        with np.errstate(all="ignore"):  # the loop deals with what is not finite
            _Fitting(network, updater).run(with_progress(all_batches, plan.title, steps), updater)
    return weights


def _updater(network: Network, steps: int, plan: Plan) -> Updater:
    settings = {
        "optim": "adam",
        "adam_beta2": 0.99,
        "weight_decay": WEIGHT_DECAY,
        "learning_rate": PEAK_RATE * plan.rate_factor,
        "decay_method": "wsd",
        "warmup_steps": math.ceil(steps / 20),
        "decay_share": 0.7,
    }
    return Updater(UpdaterSpec.read(Config(settings)), network, network.encoder.memory_shape.size, steps)


@contextmanager
def _repeatable(plan: Plan) -> Iterator[None]:
    """Fixes the seed and the threads, which decide the order of sums, and gives the caller's back."""
    threads = torch.get_num_threads()
    torch.set_num_threads(plan.threads)
    try:
        with torch.random.fork_rng(devices=[]), threadpool_limits(1, "blas"):
            torch.default_generator.manual_seed(plan.seed)
            yield
    finally:
        torch.set_num_threads(threads)
