"""Context gates (Tu et al. 2017): a learnt balance between the source and what has been written."""

import torch
from torch import Tensor, nn

from onmtlite.models.layers.linear import Linear
from onmtlite.models.layers.matmul import Matmul


class ContextGate(nn.Module):
    def __init__(self, kind: str, input_size: int, width: int) -> None:
        super().__init__()
        self.kind = kind
        self.gate = Linear(input_size + 2 * width, width)
        self.source = Linear(width, width)
        self.target = Linear(input_size + width, width)

    def forward(self, x: Tensor, state: Tensor, attended: Tensor, matmul: Matmul | None = None) -> Tensor:
        gate = self.gate(torch.cat([x, state, attended], dim=1), matmul).sigmoid()
        source, target = self.source(attended, matmul), self.target(torch.cat([x, state], dim=1), matmul)
        if self.kind == "both":
            return torch.lerp(target, source, gate).tanh()
        return (target + gate * source if self.kind == "source" else gate * target + source).tanh()
