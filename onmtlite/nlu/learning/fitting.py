"""Training a network with the toolkit's optimiser, schedule and clipping."""

import logging
import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import numpy as np
import torch
from threadpoolctl import threadpool_limits

from onmtlite.errors import UserError
from onmtlite.nlu.learning.corpus import Corpus
from onmtlite.nlu.learning.network import Network
from onmtlite.nlu.learning.progress import with_progress
from onmtlite.nlu.learning.recipe import Plan, Shape
from onmtlite.options import Settings
from onmtlite.training.updater import Updater, UpdaterSpec

logger = logging.getLogger(__name__)

PEAK_RATE = 0.01
WEIGHT_DECAY = 0.05
PASSES = 15
FEWEST_STEPS = 200
MOST_STEPS = 6000
MOST_SKIPPED_UPDATES = 10


def batch_size_for(examples: int) -> int:
    return 16 if examples < 400 else 32 if examples < 4000 else 64


def fit(corpus: Corpus, shape: Shape, plan: Plan, start: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """The trained weights. Those in `start` replace the random ones, except where they are NaN."""
    batch_size = batch_size_for(len(corpus))
    batches = math.ceil(len(corpus) / batch_size)
    enough = math.ceil(min(max(PASSES * batches, FEWEST_STEPS), MOST_STEPS) / batches)
    epochs = math.ceil(min(enough, plan.most_epochs) * plan.epoch_fraction)
    logger.info("%s: %d epochs over %d examples.", plan.title, epochs, len(corpus))
    with _repeatable(plan):
        widths = corpus.sparse.shape[1], corpus.dense.shape[1]
        network = Network(shape, *widths, corpus.intent_count, corpus.scheme)
        weights = {name: weight.numpy() for name, weight in network.state_dict().items()}
        for name, old in start.items():
            np.copyto(weights[name], old, where=~np.isnan(old))
        rng, steps = np.random.default_rng(plan.seed), epochs * batches
        updater = _updater(network, steps, plan)
        all_batches = (batch for _ in range(epochs) for batch in corpus.epoch(batch_size, rng))
        for step, batch in enumerate(with_progress(all_batches, plan.title, steps), 1):
            (network.loss(batch) / len(batch.lengths)).backward()
            updater.update(step)
            if updater.skips[1] >= MOST_SKIPPED_UPDATES:
                raise UserError("Training has diverged; lower the learning_rate.")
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
    return Updater(UpdaterSpec.read(Settings(settings)), network, network.encoder.memory_shape.size, steps)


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
