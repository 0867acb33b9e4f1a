"""Training the network: augmented batches, the loss, and an Adam that leaves unused features alone."""

import logging
import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_matrix

from onmtlite.errors import UserError
from onmtlite.nlu.component import Arrays
from onmtlite.nlu.learning.encoders import Backward, Gradients, NetworkConfig
from onmtlite.nlu.learning.features import row_of_each_value, used_columns
from onmtlite.nlu.learning.inputs import InputFeatures
from onmtlite.nlu.learning.network import Dropout, Network
from onmtlite.nlu.learning.numerics import cross_entropy
from onmtlite.nlu.learning.progress import with_progress
from onmtlite.nlu.learning.tags import NO_TARGET, TaggedSentences, TaggedSpan

logger = logging.getLogger(__name__)

PEAK_RATE = 0.01
WARMUP_SHARE, DECAY_SHARE = 0.05, 0.7  # of the steps, over which the rate rises and falls
BETAS = 0.9, 0.99
EPSILON = 1e-9
WEIGHT_DECAY = 0.05
MAX_GRADIENT_NORM = 5.0
INTENT_WEIGHT = 3.0  # a sentence has one intent but many tags
LABEL_SMOOTHING = 0.1
STEP_FACTORS = {False: 12, True: 15}  # times the root of the examples, without entities and with them
MIN_STEPS = 100
MAX_STEPS = 2200
MIN_EPOCHS = 5

SWAP_RATE = 0.4  # how often an entity is swapped for another of its type
NOVELTY = 0.5  # a feature seen n times is hidden with probability NOVELTY / (NOVELTY + n)
FEATURE_DROPOUT = 0.2
WORD_DROPOUT = 0.05
HINT_DROPOUT = 0.1
_BATCHES_SORTED_TOGETHER = 8
_FLUSH_STEPS = 100  # or a momentum without gradients would decay to subnormal numbers, which are slow


@dataclass(frozen=True)
class FitSettings:
    title: str  # for the log
    max_epochs: int
    epoch_fraction: float = 1.0
    rate_factor: float = 1.0
    seed: int = 0
    threads: int | None = None


@dataclass(frozen=True)
class SentenceBatch:
    sparse: csr_matrix  # [N, features]
    dense: np.ndarray  # [N, features]
    lengths: np.ndarray  # [B]
    intents: np.ndarray  # [B], or NO_TARGET
    hints: np.ndarray  # [B, I]: what the tagger is told of the intent
    targets: np.ndarray  # [N, 3]: tag, role and group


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


def loss_and_gradients(
    network: Network,
    encoder: Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, Backward]],
    x: np.ndarray,
    batch: SentenceBatch,
    dropout: Dropout,
) -> tuple[float, np.ndarray, Gradients]:
    """The mean over the sentences, with its gradients for the embedded input `x` and for the weights."""
    gradients: Gradients = {}
    lengths, share, kept = batch.lengths, 1 / len(batch.lengths), dropout(x)
    states, through_encoder = encoder(x * kept, lengths)
    scores, backward = network.intent_scores(states, lengths, dropout)
    loss, for_scores = cross_entropy(scores, batch.intents, LABEL_SMOOTHING)
    loss, for_states = INTENT_WEIGHT * loss, backward(INTENT_WEIGHT * share * for_scores, gradients)
    if network.scheme.types:
        scores, backward = network.tag_scores(states, lengths, batch.hints, dropout)
        crf = network.scheme.crf(network.weights["transitions"], np.float32)
        own, for_scores, for_transitions = network.scheme.loss(
            scores, crf, lengths, batch.targets, LABEL_SMOOTHING
        )
        loss, gradients["transitions"] = loss + own, share * for_transitions
        for_states += backward(share * for_scores, gradients)
    return share * loss, through_encoder(for_states, gradients) * kept, gradients


class SparseAdam:
    """AdamW, whose step costs the same however many rows the embedding of sparse features has.

    A row moves only when a batch uses it. It then goes at once as far as momentum would have carried it, with
    one second moment for the whole row. Its weight decay is kept in `scale`, a factor on the whole embedding.
    """

    def __init__(self, weights: Arrays) -> None:
        self._weights, self.scale, self._step = weights, 1.0, 0
        self._moments = {
            name: np.zeros((2, *own.shape), "f") for name, own in weights.items() if name != "sparse"
        }
        self._row_squares, self._row_steps = np.zeros((2, len(weights["sparse"])))

    def update(self, gradients: Gradients, rows: np.ndarray, rate: float) -> None:
        """`gradients["sparse"]` has only those `rows`."""
        self._step += 1
        (first, second), decay = BETAS, 1 - rate * WEIGHT_DECAY
        norm = math.sqrt(sum(float(np.vdot(own, own)) for own in gradients.values()))
        clip, correction = min(1, MAX_GRADIENT_NORM / (norm + 1e-6)), math.sqrt(1 - second**self._step)
        for name in gradients.keys() - {"sparse"}:
            weight, (mean, square), work = self._weights[name], self._moments[name], clip * gradients[name]
            mean *= first
            mean += work  # both moments lack their factor 1 - beta
            if self._step % _FLUSH_STEPS == 0:
                mean[np.abs(mean) < EPSILON**2] = 0
            square *= second
            square += np.square(work, out=work)
            np.sqrt(square, out=work)
            work += EPSILON
            np.divide(mean, work, out=work)
            work *= rate * correction * (1 - first) / (1 - first**self._step) / math.sqrt(1 - second)
            weight *= decay
            weight -= work

        gradient = gradients["sparse"]
        squares = self._row_squares[rows] * second ** (self._step - self._row_steps[rows])
        squares += (1 - second) * clip**2 * np.einsum("ij,ij->i", gradient, gradient) / gradient.shape[1]
        self._row_squares[rows], self._row_steps[rows] = squares, self._step
        self.scale *= decay
        gradient *= (rate * clip * correction / self.scale / (np.sqrt(squares) + EPSILON)).astype("f")[
            :, None
        ]
        self._weights["sparse"][rows] -= gradient
        if self.scale < 0.1:
            self.apply_scale()

    def apply_scale(self) -> None:
        self._weights["sparse"][:] *= self.scale
        self.scale = 1.0


def batch_size_for(examples: int) -> int:
    return 16 if examples < 400 else 32 if examples < 4000 else 64


def enough_epochs(examples: int, has_entities: bool) -> int:
    """Few examples need many passes and many need few, so the steps grow more slowly than the data."""
    steps = min(max(STEP_FACTORS[has_entities] * math.sqrt(examples), MIN_STEPS), MAX_STEPS)
    return max(math.ceil(steps / math.ceil(examples / batch_size_for(examples))), MIN_EPOCHS)


def fit_network(
    data: TaggedSentences, config: NetworkConfig, settings: FitSettings, previous: Network | None
) -> Network:
    inputs, rng = (
        InputFeatures.fit(data, previous.inputs if previous else None),
        np.random.default_rng(settings.seed),
    )
    examples = AugmentedBatches(data, *inputs.matrices(data))
    size = batch_size_for(len(examples))
    enough = enough_epochs(len(examples), bool(data.scheme.types))
    epochs = math.ceil(min(enough, settings.max_epochs) * settings.epoch_fraction)
    steps = epochs * math.ceil(len(examples) / size)

    def dropout(x: np.ndarray) -> np.ndarray:
        draws = rng.bit_generator.random_raw(x.size // 4 + 1).view(np.uint16)[: x.size].reshape(x.shape)
        return (draws >= int(config.dropout * (1 << 16))) * np.float32(1 / (1 - config.dropout))

    with config.encoder.training(config, rng, settings.threads or 1) as (width, encoder_weights, encoder):
        network = Network.untrained(
            config, inputs, data.scheme, data.label_count, width, encoder_weights, rng
        )
        if previous:
            network.start_from(previous)
        if data.label_count < 2 and not data.scheme.types:
            return network  # there is nothing to tell apart
        logger.info("%s: %d epochs over %d examples.", settings.title, epochs, len(examples))
        weights, optimizer = network.weights, SparseAdam(network.weights)
        batches = (batch for _ in range(epochs) for batch in examples.epoch(size, rng))
        for step, batch in enumerate(with_progress(batches, settings.title, steps)):
            with np.errstate(all="ignore"):  # the loss tells
                x = optimizer.scale * (batch.sparse @ weights["sparse"]) + batch.dense @ weights["dense"]
                loss, for_x, gradients = loss_and_gradients(network, encoder(), x, batch, dropout)
                if not math.isfinite(loss):
                    raise UserError("Training has diverged: the loss is not finite. Lower learning_rate.")
                rows, used = used_columns(batch.sparse)
                gradients |= {"sparse": used.T @ for_x, "dense": batch.dense.T @ for_x}
                schedule = min(
                    (step + 1) / math.ceil(WARMUP_SHARE * steps), 1, (1 - step / steps) / DECAY_SHARE
                )
                optimizer.update(gradients, rows, PEAK_RATE * settings.rate_factor * schedule)
        optimizer.apply_scale()
    return network
