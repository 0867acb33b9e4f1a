"""Fine-tuning a sentence encoder, so that each text lies nearer to its own label's prototype than to others.

SetFit contrasts pairs within a batch. With prototypes a small batch meets every label, which suits a CPU.
"""

import logging
import math
import time
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from onmtlite.nlu.learning.progress import with_progress

logger = logging.getLogger(__name__)

Embed = Callable[[list[list[int]]], Tensor]  # from the subwords of B texts to their vectors [B, D]

EPOCHS = 4
ENOUGH_TEXTS = 8000  # no further epoch starts once this many have been seen
BATCH_SIZE = 16
RATE, PROTOTYPE_RATE = 2e-4, 1e-3
TEMPERATURE = 0.1
WARMUP_STEPS = 10

_FOR_A_PROTOTYPE = 8  # examples of a label, whose mean it starts from
_SORTED_TOGETHER = 8 * BATCH_SIZE
_TITLE = "Fine-tuning the encoder"


def finetune(
    weights: Sequence[Tensor], embed: Embed, texts: Sequence[list[int]], labels: np.ndarray, seconds: float
) -> None:
    """Changes `weights` in place. `labels` count from 0."""
    deadline, rng = time.monotonic() + seconds, np.random.default_rng(0)
    prototypes = _prototypes(embed, texts, labels, rng, deadline)
    optimizer = torch.optim.Adam([{"params": list(weights)}, {"params": [prototypes]}], fused=True)
    epochs = min(EPOCHS, math.ceil(ENOUGH_TEXTS / len(texts)))
    batches = [batch for _ in range(epochs) for batch in _epoch(np.array(list(map(len, texts))), rng)]
    for step, batch in enumerate(with_progress(batches, _TITLE, len(batches))):
        # The clock lowers the rate only if time will run out, so that other runs repeat exactly.
        left = min(1 - step / len(batches), 2 * (deadline - time.monotonic()) / seconds)
        if left <= 0:
            logger.warning("%s: %g s allowed %d of its %d steps.", _TITLE, seconds, step, len(batches))
            return
        for group, rate in zip(optimizer.param_groups, (RATE, PROTOTYPE_RATE), strict=True):
            group["lr"] = rate * min((step + 1) / WARMUP_STEPS, left)
        cosines = F.normalize(embed([texts[row] for row in batch])) @ F.normalize(prototypes).T
        F.cross_entropy(cosines / TEMPERATURE, torch.from_numpy(labels[batch])).backward()
        optimizer.step()
        optimizer.zero_grad()


def _prototypes(
    embed: Embed, texts: Sequence[list[int]], labels: np.ndarray, rng: np.random.Generator, deadline: float
) -> Tensor:
    """[labels, D]. Incomplete once the deadline has passed."""
    means = []
    with torch.no_grad():
        for label in range(labels.max() + 1):
            rows = rng.permutation(np.flatnonzero(labels == label))[:_FOR_A_PROTOTYPE]
            means.append(F.normalize(embed([texts[row] for row in rows])).mean(dim=0))
            if time.monotonic() > deadline:
                break
    return F.normalize(torch.stack(means)).requires_grad_()


def _epoch(lengths: np.ndarray, rng: np.random.Generator) -> Iterator[np.ndarray]:
    """Texts of like length share a batch, which saves padding."""
    for pool in np.array_split(rng.permutation(len(lengths)), math.ceil(len(lengths) / _SORTED_TOGETHER)):
        batches = np.array_split(pool[np.argsort(lengths[pool], kind="stable")], -(-len(pool) // BATCH_SIZE))
        yield from (batches[number] for number in rng.permutation(len(batches)))
