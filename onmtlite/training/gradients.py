"""The gradient of one update: this rank's share of the batches, in pieces that fit in memory."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from pydantic import Field

from onmtlite.data.collation import load_batch
from onmtlite.data.prepared import Examples
from onmtlite.data.shards import SIDES
from onmtlite.errors import UserError
from onmtlite.options import Options
from onmtlite.runtime.memory import runs_out_of_memory
from onmtlite.training.parallel.process_group import ProcessGroup
from onmtlite.training.parallel.replica import Replica
from onmtlite.training.precision import Precision
from onmtlite.training.side_by_side import SideBySide
from onmtlite.training.statistics import Statistics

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
class Gradients:
    options: GradientOptions
    replica: Replica
    precision: Precision
    team: ProcessGroup
    side_by_side: SideBySide
    _unfit_in_a_row: int = 0

    def compute(self, batches: Sequence[Examples], step: int) -> Statistics:
        """Leave the gradient of all ranks' `batches` in the weights, and return this rank's statistics.

        Every rank knows all the batches, so the divisor needs no communication.
        """
        team, batches = self.team, list(batches)
        divisor = sum(map(len, batches))
        if self.options.normalization == "tokens":
            divisor += sum(int(batch.lengths("tgt").sum()) for batch in batches)
        while len(batches) % team.size:  # the end of a single pass
            batches.sort(key=len)
            batches += batches.pop().split(2)
        self.replica.begin_update(all_have_batches=all(map(len, batches)))
        share = [batch for batch in batches[team.rank :: team.size] if len(batch)]
        while True:
            statistics = Statistics()
            unfit = self._attempt(share, team.size / divisor, step, statistics)  # DDP takes the ranks' mean
            self.replica.end_update(step)
            if not team.highest(unfit is not None):
                statistics.batches = len(share)
                return statistics
            # A backward pass that broke off has left part of its gradient, so all ranks start again.
            self.replica.clear_gradients()
            if unfit is not None:
                share = self._relieved(share, unfit)

    def _attempt(self, share: list[Examples], scale: float, step: int, statistics: Statistics) -> int | None:
        """The place of the first batch that does not fit, if there is one."""

        def add_gradient(place: int) -> None:
            if self.side_by_side.suits(share[place]):
                for part, loss in self.side_by_side.add_gradient(share[place], step, scale):
                    statistics.add(part, loss)
                return
            batch = load_batch(share[place].dataset, share[place].numbers, self.team.device)
            with self.precision.autocast():
                loss = self.replica.forward(batch, step, is_last=place == len(share) - 1)
            self.precision.scaler.scale(loss.total * scale).backward()
            statistics.add(batch, loss)

        unfit = next((place for place in range(len(share)) if runs_out_of_memory(add_gradient, place)), None)
        if unfit is not None and self.replica.syncs_batchnorm:
            raise UserError(
                f"The batch with {share[unfit].place(-1)} does not fit in memory, and with "
                "-sync_batchnorm one process cannot split it alone. Lower -batch_size."
            )
        if unfit is None and share:
            self._unfit_in_a_row = 0
        return unfit

    def _relieved(self, share: list[Examples], unfit: int) -> list[Examples]:
        """With that batch and all as large in halves, so that each does not cost another start."""
        if len(share[unfit]) > 1:
            level = logging.WARNING if self.team.leads else logging.ERROR  # other ranks log only errors
            logger.log(level, "A batch of %d examples does not fit, so it is split.", len(share[unfit]))
            sizes = [len(batch) * sum(batch.lengths(side).max() for side in SIDES) for batch in share]
            pieces = (
                min(len(batch), 1 + (size >= sizes[unfit])) for batch, size in zip(share, sizes, strict=True)
            )
            return [piece for split in map(Examples.split, share, pieces) for piece in split]
        logger.error("%s does not fit in memory even alone, so it is left out.", share[unfit].place(0))
        self._unfit_in_a_row += 1
        if self._unfit_in_a_row == MOST_UNFIT_IN_A_ROW:
            raise UserError(f"{MOST_UNFIT_IN_A_ROW} examples in a row do not fit; use a smaller model.")
        return share[:unfit] + share[unfit + 1 :]
