"""Training the network on augmented batches, with the toolkit's optimizer and schedule."""

import logging
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import numpy as np
import torch
from scipy.sparse import csr_matrix
from threadpoolctl import threadpool_limits

from onmtlite.errors import UserError
from onmtlite.nlu.learning.features import row_of_each_value
from onmtlite.nlu.learning.network import JointNetwork, SentenceBatch
from onmtlite.nlu.learning.neural_model import FitSettings, NetworkConfig
from onmtlite.nlu.learning.progress import with_progress
from onmtlite.nlu.learning.tags import NO_TARGET, TaggedSentences, TaggedSpan
from onmtlite.options import Config
from onmtlite.runtime.devices import limit_kernel_caches
from onmtlite.training.updater import Updater, UpdaterSpec

logger = logging.getLogger(__name__)

PEAK_RATE = 0.01
WEIGHT_DECAY = 0.05
STEP_FACTOR = 10  # times examples^0.6
MIN_STEPS = 100
MAX_STEPS = 2200
MIN_EPOCHS = 5

SWAP_RATE = 0.4  # how often an entity is swapped for another of its type
NOVELTY = 0.5  # a feature seen n times is hidden with probability NOVELTY / (NOVELTY + n)
FEATURE_DROPOUT = 0.2
WORD_DROPOUT = 0.05
HINT_DROPOUT = 0.1
_BATCHES_SORTED_TOGETHER = 8


class AugmentedBatches:
    """The training sentences, with noise that stands in for words that training never sees."""

    def __init__(self, data: TaggedSentences, sparse: csr_matrix, dense: np.ndarray) -> None:
        """`sparse` and `dense` have a row for each subtoken."""
        self.sparse, self.dense, self.lengths = sparse, dense, data.lengths
        self.intents, self.intent_count = data.labels, data.label_count
        self.spans, self.scheme = data.spans, data.scheme
        self._firsts = (self.lengths.cumsum() - self.lengths).tolist()
        self._novelty = NOVELTY / (NOVELTY + np.bincount(sparse.indices, minlength=sparse.shape[1]))
        self._mentions: dict[int, list[range]] = defaultdict(list)
        for first, own in zip(self._firsts, self.spans, strict=True):
            for span in own:
                self._mentions[span.type].append(range(first + span.first, first + span.stop))

    def __len__(self) -> int:
        return len(self.lengths)

    def epoch(self, batch_size: int, rng: np.random.Generator) -> Iterator[SentenceBatch]:
        """Sentences of like length share a batch, as the encoder loops over its longest."""
        batches = np.array_split(rng.permutation(len(self)), -(-len(self) // batch_size))
        if len(batches) > 2 * _BATCHES_SORTED_TOGETHER:
            for first in range(0, len(batches), _BATCHES_SORTED_TOGETHER):
                group = slice(first, first + _BATCHES_SORTED_TOGETHER)
                pool = np.concatenate(batches[group])
                by_length = pool[np.argsort(self.lengths[pool], kind="stable")]
                batches[group] = np.array_split(by_length, len(batches[group]))
        return (self._batch(batches[number], rng) for number in rng.permutation(len(batches)))

    def _batch(self, sentences: np.ndarray, rng: np.random.Generator) -> SentenceBatch:
        rows, spans, lengths = list[int](), list[TaggedSpan](), []
        for sentence in sentences:
            before = len(rows)
            self._append_with_swaps(sentence, rows, spans, rng)
            lengths.append(len(rows) - before)
        intents = self.intents[sentences]
        told = np.where(rng.random(len(intents)) < HINT_DROPOUT, NO_TARGET, intents)
        hints = (told[:, None] == np.arange(self.intent_count)).astype(np.float32)
        targets = self.scheme.targets(spans, len(rows))
        return SentenceBatch(
            self._noisy(rows, rng), self.dense[rows], np.array(lengths), intents, hints, targets
        )

    def _append_with_swaps(
        self, sentence: int, rows: list[int], spans: list[TaggedSpan], rng: np.random.Generator
    ) -> None:
        first, done = self._firsts[sentence], 0
        for span in self.spans[sentence]:
            rows += range(first + done, first + span.first)
            mention, others = range(first + span.first, first + span.stop), self._mentions[span.type]
            if rng.random() < SWAP_RATE:
                mention = others[rng.integers(len(others))]
            spans.append(span._replace(first=len(rows), stop=len(rows) + len(mention)))
            rows += mention
            done = span.stop
        rows += range(first + done, first + self.lengths[sentence])

    def _noisy(self, rows: list[int], rng: np.random.Generator) -> csr_matrix:
        features = self.sparse[rows]
        # One draw for each subtoken, so that its rare features vanish together, as those of a new word do.
        draws = rng.random(len(rows))[row_of_each_value(features)]
        is_kept = draws > np.maximum(self._novelty[features.indices], WORD_DROPOUT)
        is_kept &= rng.random(features.nnz) > FEATURE_DROPOUT
        features.data *= is_kept / np.float32(1 - FEATURE_DROPOUT)
        features.eliminate_zeros()
        return features


def _diverged(sign: str) -> UserError:
    return UserError(f"Training has diverged: {sign}. Lower learning_rate.")


def batch_size_for(examples: int) -> int:
    return 16 if examples < 400 else 32 if examples < 4000 else 64


def enough_epochs(examples: int) -> int:
    """Few examples need many passes and many need few, so the steps grow more slowly than the data."""
    steps = min(max(STEP_FACTOR * examples**0.6, MIN_STEPS), MAX_STEPS)
    return max(math.ceil(steps / math.ceil(examples / batch_size_for(examples))), MIN_EPOCHS)


def fit(
    examples: AugmentedBatches, config: NetworkConfig, settings: FitSettings, start: Mapping[str, np.ndarray]
) -> dict[str, np.ndarray]:
    """The trained weights. Those in `start` replace the random ones, except where they are NaN."""
    batch_size = batch_size_for(len(examples))
    batches = math.ceil(len(examples) / batch_size)
    epochs = math.ceil(min(enough_epochs(len(examples)), settings.max_epochs) * settings.epoch_fraction)
    limit_kernel_caches()
    with _repeatable(settings):
        widths = examples.sparse.shape[1], examples.dense.shape[1]
        network = JointNetwork(config, *widths, examples.intent_count, examples.scheme)
        weights = {name: weight.numpy() for name, weight in network.state_dict().items()}
        for name, old in start.items():
            np.copyto(weights[name], old, where=~np.isnan(old))
        if examples.intent_count < 2 and not examples.scheme.types:
            return weights  # there is nothing to tell apart
        logger.info("%s: %d epochs over %d examples.", settings.title, epochs, len(examples))
        rng, steps = np.random.default_rng(settings.seed), epochs * batches
        updater = _updater(network, steps, settings)
        all_batches = (batch for _ in range(epochs) for batch in examples.epoch(batch_size, rng))
        with np.errstate(all="ignore"):  # the loop deals with what is not finite
            for step, batch in enumerate(with_progress(all_batches, settings.title, steps), 1):
                (network.loss(batch) / len(batch.lengths)).backward()
                updater.update(step)
                if sign := updater.divergence(step):
                    raise _diverged(sign)
            # The loop skips a few such steps before it gives up, and a short run may end sooner.
            if not network.loss(next(examples.epoch(batch_size, rng))).isfinite():
                raise _diverged("the loss is not finite")
    return weights


def _updater(network: JointNetwork, steps: int, settings: FitSettings) -> Updater:
    options = {
        "optim": "adam",
        "adam_beta2": 0.99,
        "weight_decay": WEIGHT_DECAY,
        "learning_rate": PEAK_RATE * settings.rate_factor,
        "decay_method": "wsd",
        "warmup_steps": math.ceil(steps / 20),
        "decay_share": 0.7,
    }
    return Updater(UpdaterSpec.read(Config(options)), network, network.encoder.memory_shape.size, steps)


@contextmanager
def _repeatable(settings: FitSettings) -> Iterator[None]:
    """Fixes the seed and the threads, which decide the order of sums, and gives the caller's back."""
    threads = torch.get_num_threads()
    torch.set_num_threads(settings.threads)
    try:
        with torch.random.fork_rng(devices=[]), threadpool_limits(1, "blas"):
            torch.default_generator.manual_seed(settings.seed)
            yield
    finally:
        torch.set_num_threads(threads)
