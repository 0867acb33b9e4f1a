"""All that a run has learnt and counted, and how it goes into a checkpoint."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import torch
from torch import Tensor

from onmtlite.checkpoint.format import Snapshot, weights_of
from onmtlite.data.loader import UpdateBatches
from onmtlite.io.container import Header
from onmtlite.models.seq2seq import Seq2Seq
from onmtlite.training.average import MovingAverage
from onmtlite.training.duration import Clock
from onmtlite.training.objectives.base import Objective
from onmtlite.training.parallel.process_group import ProcessGroup
from onmtlite.training.updater import Updater
from onmtlite.training.validation import History


@dataclass
class TrainingState:
    step: int
    model: Seq2Seq
    objective: Objective
    updater: Updater
    scaler: torch.amp.GradScaler
    average: MovingAverage
    order: Header  # where the data goes on after this step; the loader itself is further ahead
    history: History
    clock: Clock
    options: Header  # those that a resumed run takes over
    given: Header  # what the user asked for, in this run and those that it goes on from
    data_sizes: dict[str, int]  # pairs
    added_tokens: dict[str, list[str]]  # of each side, if only their rows of the embeddings are trained
    pretrained: Header = field(default_factory=dict)  # the hub model that the run started from
    traits: Header = field(default_factory=dict)
    longest_source: int = 0
    awaits_validation: bool = False  # one is due after this step, and has not run yet
    saved: list[int] = field(default_factory=list)  # the steps of the run's checkpoints that are kept
    best_saved: Header | None = None  # the step and scores of the best among them

    def advance(self, update: UpdateBatches) -> None:
        self.step += 1
        self.order, self.longest_source = update.order, max(self.longest_source, update.longest_source)

    def snapshot(self, group: ProcessGroup, scores: Mapping[str, float] | None) -> Snapshot:
        """With this step's validation `scores`, if any. Every rank must call this; rank 0's is whole."""
        current = weights_of(self.model)
        random = {random_name("cpu", group.rank): torch.get_rng_state()}
        if group.device.type == "cuda":
            random[random_name("cuda", group.rank)] = torch.cuda.get_rng_state(group.device)
        moments = self.updater.optimizer_state()
        if self.updater.is_sharded:
            moments = _joined(group.gather_at_lead({name: moment.cpu() for name, moment in moments.items()}))
        sections: dict[str, dict[str, Tensor]] = {
            "moments": moments,
            "objective": self.objective.tensors(),
            "unaveraged": {name: current[name] for name in self.average.weights},
            "random": _joined(group.gather_at_lead(random)),
        }
        training = {
            "optimizer": self.updater.spec.values(),
            "loss_scaler": self.scaler.state_dict(),
            "options": self.options,
            "given": self.given,
            "seconds": self.clock.seconds,
            "order": self.order,
            "data_sizes": self.data_sizes,
            "added_tokens": self.added_tokens,
            "longest_source": self.longest_source,
            "scores": dict(scores or {}),
            "awaits_validation": self.awaits_validation,
            "world_size": group.size,
            "history": self.history.records,
            "saved": self.saved,
            "best_saved": self.best_saved,
        }
        tensors = {f"{section}.{name}": t for section, named in sections.items() for name, t in named.items()}
        return Snapshot(
            self.step,
            current | self.average.weights,
            training,
            tensors,
            pretrained=self.pretrained,
            traits=self.traits,
        )


def random_name(device_type: str, rank: int) -> str:
    return f"{device_type}.{rank}" if rank else device_type


def _joined(parts: list[dict[str, Tensor]]) -> dict[str, Tensor]:
    return {name: tensor for part in parts for name, tensor in part.items()}
