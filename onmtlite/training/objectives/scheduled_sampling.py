"""Scheduled sampling (Bengio et al. 2015): the decoder reads a growing share of its own predictions."""

from pydantic import Field

from onmtlite.batch import Batch, Loss
from onmtlite.registry import objectives
from onmtlite.training.objectives.base import Objective


@objectives.register("scheduled_sampling")
class ScheduledSampling(Objective):
    class Options(Objective.Options):
        """Objective."""

        sampling_share: float = Field(
            0.25, gt=0, le=1, description="For scheduled sampling: the final share of the model's own tokens."
        )
        sampling_ramp_steps: int = Field(10000, gt=0, description="Steps over which that share rises from 0.")

    options: Options

    def loss(self, batch: Batch, step: int) -> Loss:
        share = self.options.sampling_share * min(step / self.options.sampling_ramp_steps, 1)
        memory = self.model.encode(batch.src)
        return self.supervised(batch, memory, self.own_inputs(batch, memory, share))[0]
