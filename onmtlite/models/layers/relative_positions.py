"""Self-attention with learnt relative positions (Shaw et al. 2018)."""

import torch
from torch import Tensor, nn

from onmtlite.models.layers.dropout import Dropout


class RelativePositions(nn.Module):
    """One vector for each distance up to `reach`, which every head adds to both keys and values."""

    def __init__(self, reach: int, head_size: int) -> None:
        super().__init__()
        self.reach = reach
        self.table = nn.Embedding(2 * reach + 1, head_size)
        nn.init.normal_(self.table.weight, std=head_size**-0.5)

    def forward(
        self, query: Tensor, keys: Tensor, values: Tensor, bias: Tensor | float, dropout: Dropout
    ) -> Tensor:
        """[B, H, T, d] queries, which stand at the last T of the [B, H, S, d] keys → the context."""
        positions = torch.arange(keys.shape[2], device=keys.device)
        distances = positions - positions[-query.shape[2] :, None]
        vectors = self.table(distances.clamp(-self.reach, self.reach) + self.reach)  # [T, S, d]
        scores = query @ keys.mT + torch.einsum("bhtd,tsd->bhts", query, vectors)
        weights = dropout((scores * query.shape[-1] ** -0.5 + bias).softmax(dim=-1))
        return weights @ values + torch.einsum("bhts,tsd->bhtd", weights, vectors)
