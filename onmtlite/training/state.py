"""All that a run has learnt and counted, and how it goes into a checkpoint."""

from dataclasses import dataclass

import torch
from torch import Tensor

from onmtlite.checkpoint.format import Snapshot, weights_of
from onmtlite.container import Header
from onmtlite.data.loader import TrainingBatches
from onmtlite.models.seq2seq import Seq2Seq
from onmtlite.training.average import MovingAverage
from onmtlite.training.objectives.base import Objective
from onmtlite.training.stopping import History
from onmtlite.training.updater import Updater


@dataclass
class TrainingState:
    step: int
    model: Seq2Seq
    objective: Objective
    updater: Updater
    average: MovingAverage
    batches: TrainingBatches
    history: History
    options: Header  # those that a resumed run takes over

    def snapshot(self) -> Snapshot:
        current = weights_of(self.model)
        device = next(self.model.parameters()).device
        sections: dict[str, dict[str, Tensor]] = {
            "moments": self.updater.moments(),
            "objective": self.objective.tensors(),
            "unaveraged": current if self.average.weights else {},
            "random": {"cpu": torch.get_rng_state()},
        }
        if device.type == "cuda":
            sections["random"]["cuda"] = torch.cuda.get_rng_state(device)
        training = {
            "optimizer": self.updater.spec.values(),
            "options": self.options,
            "order": self.batches.describe(),
            "history": self.history.records,
        }
        tensors = {f"{section}.{name}": t for section, named in sections.items() for name, t in named.items()}
        return Snapshot(self.step, current | self.average.weights, training, tensors)
