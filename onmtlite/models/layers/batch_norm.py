"""BatchNorm whose statistics come from real positions only."""

import torch.nn.functional as F
from torch import Tensor, nn


class MaskedBatchNorm(nn.BatchNorm1d):
    def forward(self, input: Tensor, real: Tensor | None = None) -> Tensor:
        """[positions, C], of which the rows `real` count. The others become zero."""
        if real is None or len(real) == len(input):
            return self._normalize(input)
        return input.new_zeros(input.shape).index_copy_(0, real, self._normalize(input.index_select(0, real)))

    def _normalize(self, x: Tensor) -> Tensor:
        if not self.weight.requires_grad:  # frozen, statistics included
            return F.batch_norm(x, self.running_mean, self.running_var, self.weight, self.bias, eps=self.eps)
        if self.training and len(x) == 1:  # one position has no variance, and torch refuses it
            return super().forward(x.expand(2, -1))[:1].clone()
        return super().forward(x)
