"""Coverage: attention that knows how much each source position has had already."""

import torch
from pydantic import Field
from torch import Tensor, nn

from onmtlite.models.layers.sparsemax import Normalizer, softmax
from onmtlite.options import Options


class CoverageOptions(Options):
    """Attention."""

    coverage_attn: bool = Field(
        False, description="Let the attention so far change each score; see also -lambda_coverage."
    )


class Covered:
    """Each row's attention so far. It is part of a decoder's state."""

    def __init__(self) -> None:
        self.total: Tensor | float = 0.0  # [R, S]

    def select(self, rows: Tensor | slice) -> None:
        if isinstance(self.total, Tensor):
            self.total = self.total[rows]


class Coverage(nn.Module):
    """A softmax of score + gate × coverage, where the query sets the gate."""

    def __init__(self, query_size: int, normalize: Normalizer = softmax) -> None:
        super().__init__()
        self.normalize = normalize
        self.gate = nn.Linear(query_size, 1)

    def forward(self, scores: Tensor, query: Tensor, covered: Covered | None) -> Tensor:
        """[B, T, S] → weights. With `covered`, T counts beams at one position; without, all positions."""
        gate = self.gate(query)  # [B, T, 1]
        if covered:
            weights = self.normalize(scores.flatten(0, 1) + gate.flatten(0, 1) * covered.total)
            covered.total = covered.total + weights
            return weights.view(scores.shape)
        # Only this small recurrence is a loop; the decoder around it still takes all positions at once.
        total, steps = torch.zeros_like(scores[:, 0]), []
        for position_scores, position_gate in zip(scores.unbind(1), gate.unbind(1), strict=True):
            steps.append(self.normalize(torch.addcmul(position_scores, position_gate, total)))
            total = total + steps[-1]
        return torch.stack(steps, dim=1)
