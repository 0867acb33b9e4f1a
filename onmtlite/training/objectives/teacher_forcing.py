"""The usual objective: predict each target token from the true tokens before it."""

from onmtlite.batch import Batch, Loss
from onmtlite.registry import objectives
from onmtlite.training.objectives.base import Objective


@objectives.register("teacher_forcing")
class TeacherForcing(Objective):
    is_divisible = True

    def loss(self, batch: Batch, step: int) -> Loss:
        return self.supervised(batch, self.model.encode(batch.src), batch.tgt_in)[0]
