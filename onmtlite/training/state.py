"""All that a run has learnt and counted, and how it goes into a checkpoint."""

from dataclasses import dataclass, field

import torch
from torch import Tensor

from onmtlite.checkpoint.format import Snapshot, weights_of
from onmtlite.data.loader import TrainingBatches
from onmtlite.io.container import Header
from onmtlite.models.seq2seq import Seq2Seq
from onmtlite.training.average import MovingAverage
from onmtlite.training.duration import Clock
from onmtlite.training.objectives.base import Objective
from onmtlite.training.parallel.process_group import ProcessGroup
from onmtlite.training.stopping import History
from onmtlite.training.updater import Updater


@dataclass
class TrainingState:
    step: int
    model: Seq2Seq
    objective: Objective
    updater: Updater
    scaler: torch.amp.GradScaler
    average: MovingAverage
    batches: TrainingBatches
    history: History
    clock: Clock
    options: Header  # those that a resumed run takes over
    given: Header  # what the user asked for, in this run and those that it goes on from
    saved: list[int] = field(default_factory=list)  # the steps of the run's checkpoints that are kept
    best_saved: Header | None = None  # the step and scores of the best among them

    def snapshot(self, team: ProcessGroup) -> Snapshot:
        """Every rank must call this; rank 0's is whole."""
        current = weights_of(self.model)
        random = {random_name("cpu", team.rank): torch.get_rng_state()}
        if team.device.type == "cuda":
            random[random_name("cuda", team.rank)] = torch.cuda.get_rng_state(team.device)
        moments = self.updater.moments()
        if self.updater.is_sharded:
            moments = _joined(team.gather_at_lead({name: moment.cpu() for name, moment in moments.items()}))
        sections: dict[str, dict[str, Tensor]] = {
            "moments": moments,
            "objective": self.objective.tensors(),
            "unaveraged": current if self.average.weights else {},
            "random": _joined(team.gather_at_lead(random)),
        }
        training = {
            "optimizer": self.updater.spec.values(),
            "loss_scaler": self.scaler.state_dict(),
            "options": self.options,
            "given": self.given,
            "seconds": self.clock.seconds,
            "order": self.batches.describe(),
            "world_size": team.size,
            "history": self.history.records,
            "saved": self.saved,
            "best_saved": self.best_saved,
        }
        tensors = {f"{section}.{name}": t for section, named in sections.items() for name, t in named.items()}
        return Snapshot(self.step, current | self.average.weights, training, tensors)


def random_name(device_type: str, rank: int) -> str:
    return f"{device_type}.{rank}" if rank else device_type


def _joined(parts: list[dict[str, Tensor]]) -> dict[str, Tensor]:
    return {name: tensor for part in parts for name, tensor in part.items()}
