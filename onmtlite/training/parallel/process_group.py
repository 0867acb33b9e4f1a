"""The processes of one run, as each of them sees the others."""

from dataclasses import dataclass
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor, nn

Value = TypeVar("Value")


@dataclass
class ProcessGroup:
    """By default, one process on its own. Every member must make the same calls in the same order."""

    device: torch.device
    rank: int = 0
    size: int = 1
    host_group: Any = None  # gloo, so that agreeing on something never waits for a GPU
    # For BatchNorm, and gloo too: its sums overlap the gradients', and two NCCL groups at once can deadlock.
    statistics_group: Any = None
    patient_group: Any = None  # with time for an upload
    meetings: int = 0  # calls so far; a member that hangs is the one with the fewest

    @property
    def leads(self) -> bool:
        return self.rank == 0

    def gather(self, value: Value) -> list[Value]:
        """Every member's value, by rank."""
        values = [value] * self.size
        if self.size > 1:
            self.meetings += 1
            dist.all_gather_object(values, value, self.host_group)
        return values

    def gather_at_lead(self, value: Value) -> list[Value]:
        """The same for rank 0, and nothing for the others."""
        values = [value] * self.size
        if self.size > 1:
            self.meetings += 1
            dist.gather_object(value, values if self.leads else None, 0, self.host_group)
        return values if self.leads else []

    def highest(self, number: int) -> int:
        """Over all members."""
        if self.size == 1:
            return number
        self.meetings += 1
        tensor = torch.tensor([number], dtype=torch.int64)
        dist.all_reduce(tensor, dist.ReduceOp.MAX, self.host_group)
        return int(tensor)

    def wait_for_lead(self) -> None:
        """While it saves, which may take longer than -timeout."""
        if self.size > 1:
            self.meetings += 1
            dist.barrier(self.patient_group)

    def sum(self, x: Tensor) -> Tensor:
        """Over all members, with a gradient."""
        self.meetings += 1
        return _Sum.apply(x, self.statistics_group)

    def adopt_lead_buffers(self, model: nn.Module) -> None:
        """Running statistics drift apart unless they are synchronised, and it is rank 0's that are saved."""
        for buffer in model.buffers() if self.size > 1 else ():
            dist.broadcast(buffer, 0)


class _Sum(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, group: Any) -> Tensor:
        ctx.group = group
        dist.all_reduce(total := x.clone(), group=group)
        return total

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        dist.all_reduce(total := grad.clone(memory_format=torch.contiguous_format), group=ctx.group)
        return total, None
