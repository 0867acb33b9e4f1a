"""The gradient of one update: this rank's share of the batches, in parts that fit in memory."""

import logging
from dataclasses import dataclass
from typing import Literal

from pydantic import Field

from onmtlite.data.loader import BatchLoader, LoadedBatch, UpdateBatches
from onmtlite.errors import UserError
from onmtlite.options import Options
from onmtlite.runtime.memory import runs_out_of_memory
from onmtlite.training.parallel.gradient_sync import GradientSync
from onmtlite.training.parallel.process_group import ProcessGroup
from onmtlite.training.statistics import Statistics
from onmtlite.training.step import TrainStep

logger = logging.getLogger(__name__)

MOST_UNFIT_IN_A_ROW = 20


class GradientOptions(Options):
    """Training."""

    accum_count: int = Field(1, gt=0, description="Batches of each process in one update.")
    normalization: Literal["sents", "tokens"] = Field(
        "sents", description="Divide an update's summed loss by its sentences or by its target tokens."
    )
    sync_batchnorm: bool = Field(
        False, description="Give BatchNorm the statistics of all processes' batches."
    )


@dataclass
class GradientAccumulator:
    options: GradientOptions
    step: TrainStep
    loader: BatchLoader
    sync: GradientSync
    group: ProcessGroup
    _unfit_in_a_row: int = 0

    def accumulate(self, update: UpdateBatches, number: int) -> Statistics:
        """Leave the gradient of all ranks' batches in the weights, and return this rank's statistics."""
        divisor = update.tgt_tokens if self.options.normalization == "tokens" else update.sentences
        scale, batches = self.group.size / divisor, update.own  # DDP takes the mean over ranks
        self.sync.begin_update(update.all_ranks_have_batches)
        while True:
            statistics = Statistics()
            unfit = self._attempt(batches, number, scale, statistics)
            self.sync.end_update()
            if not self.group.highest(unfit is not None):
                self.step.converted.forget()
                return statistics
            # A backward pass that broke off has left part of its gradient, so all ranks start again.
            self.sync.clear_gradients()
            if unfit is not None:
                batches = self._smaller(batches, unfit)

    def _attempt(
        self, batches: list[LoadedBatch], number: int, scale: float, statistics: Statistics
    ) -> int | None:
        """The place of the first batch that does not fit, if there is one."""
        for place, batch in enumerate(batches):
            if batch is batches[-1]:
                self.sync.before_last_batch()
            if runs_out_of_memory(lambda own: statistics.merge(self.step(own, number, scale)), batch):
                return place
        if batches:
            self._unfit_in_a_row = 0
        return None

    def _smaller(self, batches: list[LoadedBatch], unfit: int) -> list[LoadedBatch]:
        """With that batch and all as large in halves, so that each does not cost another start."""
        examples, size = batches[unfit].examples, batches[unfit].padded_size
        if self.sync.syncs_batchnorm:
            raise UserError(
                f"The batch with {examples.place(-1)} does not fit in memory, and with "
                "-sync_batchnorm one process cannot split it alone. Lower -batch_size."
            )
        if len(examples) > 1:
            level = logging.WARNING if self.group.leads else logging.ERROR  # other ranks log only errors
            logger.log(level, "A batch of %d examples does not fit, so it is split.", len(examples))
            parts = (self.loader.halves(own) if own.padded_size >= size else [own] for own in batches)
            return [part for own in parts for part in own]
        logger.error("%s does not fit in memory even alone, so it is left out.", examples.place(0))
        self._unfit_in_a_row += 1
        if self._unfit_in_a_row == MOST_UNFIT_IN_A_ROW:
            raise UserError(f"{MOST_UNFIT_IN_A_ROW} examples in a row do not fit; use a smaller model.")
        return batches[:unfit] + batches[unfit + 1 :]
