"""The network as it is trained. `NeuralModel` parses with the trained weights.

Shapes: B sentences, N subtokens, D width, I intents, T scores of a subtoken (tags, then roles, then groups).
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from scipy.sparse import csr_matrix
from torch import Tensor, nn

from onmtlite.batch import Layout, Packed
from onmtlite.models.encoders.base import Encoder
from onmtlite.models.layers.dropout import Dropout
from onmtlite.models.layers.linear import Linear
from onmtlite.nlu.learning.crf import negative_log_likelihood
from onmtlite.nlu.learning.neural_model import NetworkConfig
from onmtlite.nlu.learning.tags import NO_TARGET, TagScheme
from onmtlite.options import Config
from onmtlite.registry import encoders

INTENT_WEIGHT = 3.0  # a sentence has one intent but many tags
LABEL_SMOOTHING = 0.1
EMBEDDING_STD = 0.03


@dataclass(frozen=True)
class SentenceBatch:
    sparse: csr_matrix  # [N, features]
    dense: np.ndarray  # [N, features]
    lengths: np.ndarray  # [B]
    intents: np.ndarray  # [B], or NO_TARGET
    hints: np.ndarray  # [B, I]: what the tagger is told of the intent
    targets: np.ndarray  # [N, 3]: tag, role and group


def build_encoder(config: NetworkConfig) -> Encoder:
    return encoders.choose(config.encoder_type, Config(config.encoder_options)).build(config.input_size)


class JointNetwork(nn.Module):
    def __init__(
        self, config: NetworkConfig, sparse_width: int, dense_width: int, intents: int, scheme: TagScheme
    ) -> None:
        super().__init__()
        self.scheme, self.has_intents = scheme, intents > 1
        self.sparse = nn.Parameter(EMBEDDING_STD * torch.randn(sparse_width, config.input_size))
        self.dense = nn.Parameter(torch.zeros(dense_width, config.input_size))
        self.encoder = build_encoder(config)
        width = self.encoder.memory_shape.size
        self.intent = Linear(width, max(intents, 1))
        self.hint = nn.Parameter(torch.zeros(intents, width))
        self.mix = Linear(width, width)
        self.emission = Linear(width, sum(scheme.sizes))
        self.transitions = nn.Parameter(torch.zeros(scheme.forbidden.shape))
        self.dropout = Dropout(config.dropout)

    def forward(self, batch: SentenceBatch) -> tuple[Tensor, Tensor | None]:
        """Scores of the intents [B, I], and of the subtokens [N, T] if there are entities to find."""
        layout = Layout(batch.lengths, torch.device("cpu"))
        x = _SparseMatmul.apply(self.sparse, batch.sparse) + torch.from_numpy(batch.dense) @ self.dense
        states = self.encoder(Packed(self.dropout(x), layout)).states  # [N, D]
        pooled = (layout.pad(states) + layout.bias[:, :, None]).max(dim=1).values  # [B, D]
        intents = self.intent(self.dropout(pooled))
        if not self.scheme.types:
            return intents, None
        hints = (torch.from_numpy(batch.hints) @ self.hint)[layout.rows]
        states = self.dropout(states)
        return intents, self.emission(states + (self.mix(states) + hints).relu())

    def loss(self, batch: SentenceBatch) -> Tensor:
        """Summed over the batch."""
        intents, tags = self(batch)
        total = (
            INTENT_WEIGHT * _cross_entropy(intents, batch.intents) if self.has_intents else torch.zeros(())
        )
        if tags is not None:
            emissions, *attributes = tags.split(self.scheme.sizes, dim=1)
            transitions = self.transitions + torch.from_numpy(self.scheme.forbidden)
            total = total + _CrfLoss.apply(emissions, transitions, batch.lengths, batch.targets[:, 0])
            for scores, targets in zip(attributes, batch.targets.T[1:], strict=True):
                total = total + _cross_entropy(scores, targets) if scores.shape[1] else total
        return total


def _cross_entropy(scores: Tensor, targets: np.ndarray) -> Tensor:
    return F.cross_entropy(
        scores,
        torch.tensor(targets),
        ignore_index=NO_TARGET,
        reduction="sum",
        label_smoothing=LABEL_SMOOTHING,
    )


class _SparseMatmul(torch.autograd.Function):
    """`features @ weight`. SciPy's backward pass is several times faster than `embedding_bag`'s."""

    @staticmethod
    def forward(ctx: Any, weight: Tensor, features: csr_matrix) -> Tensor:
        ctx.features = features
        return torch.from_numpy(features @ weight.detach().numpy())

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        return torch.from_numpy(ctx.features.T @ grad.numpy()), None


class _CrfLoss(torch.autograd.Function):
    """The forward-backward pass gives the gradient, so autograd need not follow the loop."""

    @staticmethod
    def forward(
        ctx: Any, emissions: Tensor, transitions: Tensor, lengths: np.ndarray, tags: np.ndarray
    ) -> Tensor:
        scores = emissions.detach().numpy(), transitions.detach().numpy()
        loss, *ctx.gradients = negative_log_likelihood(*scores, lengths, tags)
        return emissions.new_tensor(loss)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        return *(grad * torch.from_numpy(gradient) for gradient in ctx.gradients), None, None
