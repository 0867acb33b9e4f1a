"""BatchNorm whose statistics come from real positions only."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class MaskedBatchNorm(nn.BatchNorm1d):
    # Set to share statistics between processes. torch's SyncBatchNorm refuses CPU tensors.
    sum_over_ranks: Callable[[Tensor], Tensor] | None = None

    def forward(self, input: Tensor, real: Tensor | None = None) -> Tensor:
        """[positions, C], of which the rows `real` count. The others become zero."""
        if real is None or len(real) == len(input):
            return self._normalize(input)
        return input.new_zeros(input.shape).index_copy_(0, real, self._normalize(input.index_select(0, real)))

    def _normalize(self, x: Tensor) -> Tensor:
        if not self.weight.requires_grad:  # frozen, statistics included
            return F.batch_norm(x, self.running_mean, self.running_var, self.weight, self.bias, eps=self.eps)
        if self.training and self.sum_over_ranks:
            return self._normalize_together(x.float(), self.sum_over_ranks).to(x.dtype)
        if self.training and len(x) == 1:  # one position has no variance, and torch refuses it
            return super().forward(x.expand(2, -1))[:1].clone()
        return super().forward(x)

    def _normalize_together(self, x: Tensor, sum_over_ranks: Callable[[Tensor], Tensor]) -> Tensor:
        assert self.running_mean is not None and self.running_var is not None and self.momentum
        totals = sum_over_ranks(torch.cat([x.sum(dim=0), x.new_full((1,), len(x))]))
        count = totals[-1].detach()
        centred = x - (mean := totals[:-1] / count)
        variance = sum_over_ranks(centred.square().sum(dim=0)) / count
        with torch.no_grad():
            self.running_mean.lerp_(mean, self.momentum)
            self.running_var.lerp_(variance * count / (count - 1).clamp(min=1), self.momentum)
        return torch.addcmul(self.bias, centred, self.weight * (variance + self.eps).rsqrt())
