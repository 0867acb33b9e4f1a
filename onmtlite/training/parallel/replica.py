"""This process's copy of the model, whose gradients DistributedDataParallel sums with the others'."""

from contextlib import nullcontext
from inspect import signature
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from onmtlite.batch import Batch, Loss
from onmtlite.models.layers.batch_norm import MaskedBatchNorm
from onmtlite.training.objectives.base import Objective
from onmtlite.training.parallel.process_group import ProcessGroup

# A broadcast in each forward pass would tie the ranks to equally many of them. torch 2.13 renamed the switch.
_IS_RENAMED = "forward_sync_buffers" in signature(DistributedDataParallel).parameters
_OWN_BUFFERS: dict[str, Any] = {"forward_sync_buffers" if _IS_RENAMED else "broadcast_buffers": False}


class _Trained(nn.Module):
    """All that the objective trains, as the one module that DDP wants."""

    def __init__(self, objective: Objective) -> None:
        super().__init__()
        self.objective = objective
        self.parts = nn.ModuleList([objective.model, *objective.own_modules()])

    def forward(self, batch: Batch | None, step: int) -> Loss | None:
        return self.objective.loss(batch, step) if batch else None


class Replica:
    """An update is any number of `forward` calls, then `end_update`. Each rank communicates exactly once."""

    def __init__(self, objective: Objective, team: ProcessGroup, sync_batchnorm: bool) -> None:
        self._team = team
        self._trained = _Trained(objective)
        self._weights = [weight for weight in self._trained.parameters() if weight.requires_grad]
        self._norms = [module for module in objective.model.modules() if isinstance(module, MaskedBatchNorm)]
        self.syncs_batchnorm = sync_batchnorm and team.size > 1 and bool(self._norms)
        self._awaited: set[Tensor] | None = None  # once communication has begun: the gradients still to come
        self._parallel = None
        if team.size > 1:
            self._parallel = DistributedDataParallel(self._trained, **_OWN_BUFFERS)
            for weight in self._weights:
                weight.register_post_accumulate_grad_hook(self._arrived)

    def begin_update(self, all_have_batches: bool) -> None:
        for norm in self._norms:
            norm.sum_over_ranks = self._team.sum if self.syncs_batchnorm and all_have_batches else None

    def forward(self, batch: Batch | None, step: int, is_last: bool) -> Loss:
        """The backward pass that follows communicates only if this is the update's last batch."""
        if not self._parallel:
            return self._trained(batch, step)
        with nullcontext() if is_last else self._parallel.no_sync():
            loss = self._parallel(batch, step)
        if is_last:
            self._team.meetings += 1
            self._awaited = set(self._weights)
        return loss

    def end_update(self, step: int) -> None:
        """Send zeros for whatever has not been sent: this rank had no batch, or its last one broke off."""
        if self._parallel:
            if self._awaited is None:
                self.forward(None, step, is_last=True)
            if self._awaited:
                awaited = list(self._awaited)
                torch.autograd.backward(awaited, [torch.zeros_like(weight) for weight in awaited])
            self._awaited = None

    def clear_gradients(self) -> None:
        self._trained.zero_grad()

    def _arrived(self, weight: Tensor) -> None:
        if self._awaited:
            self._awaited.discard(weight)
