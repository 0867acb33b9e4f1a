"""Summing gradients over processes with DistributedDataParallel, while the backward pass runs."""

from inspect import signature
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from onmtlite.models.layers.batch_norm import MaskedBatchNorm
from onmtlite.training.parallel.process_group import ProcessGroup

# Each rank keeps its own running statistics until they are needed. torch 2.13 renamed the switch.
_IS_RENAMED = "forward_sync_buffers" in signature(DistributedDataParallel).parameters
_OWN_BUFFERS: dict[str, Any] = {"forward_sync_buffers" if _IS_RENAMED else "broadcast_buffers": False}


class _TrainedModules(nn.ModuleList):
    def forward(self) -> None:
        """No batch comes this way. The call only tells DDP to send the next backward pass's gradients."""


class GradientSync:
    """Each rank communicates exactly once in an attempt at an update. One process alone does nothing."""

    def __init__(self, modules: list[nn.Module], group: ProcessGroup, sync_batchnorm: bool) -> None:
        self._group = group
        self._trained = _TrainedModules(modules)
        self._weights = [weight for weight in self._trained.parameters() if weight.requires_grad]
        self._norms = [module for module in self._trained.modules() if isinstance(module, MaskedBatchNorm)]
        self.syncs_batchnorm = sync_batchnorm and group.size > 1 and bool(self._norms)
        self._awaited: set[Tensor] | None = None  # once communication has begun: the gradients still to come
        self._parallel = None
        if group.size > 1:
            self._parallel = DistributedDataParallel(
                self._trained, gradient_as_bucket_view=True, **_OWN_BUFFERS
            )
            for weight in self._weights:
                weight.register_post_accumulate_grad_hook(self._arrived)

    def begin_update(self, all_have_batches: bool) -> None:
        for norm in self._norms:
            norm.sum_over_ranks = self._group.sum if self.syncs_batchnorm and all_have_batches else None

    def before_last_batch(self) -> None:
        if self._parallel:
            self._parallel()
            self._awaited = set(self._weights)

    def end_update(self) -> None:
        """Send zeros for whatever has not been sent: this rank had no batch, or one of them broke off."""
        if self._awaited is None:
            self.before_last_batch()
        if awaited := list(self._awaited or ()):
            torch.autograd.backward(awaited, [torch.zeros_like(weight) for weight in awaited])
        self._awaited = None

    def clear_gradients(self) -> None:
        self._trained.zero_grad()

    def _arrived(self, weight: Tensor) -> None:
        if self._awaited:
            self._group.meetings += len(self._awaited) == len(self._weights)
            self._awaited.discard(weight)
