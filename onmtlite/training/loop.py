"""The loop under every kind of training: update, watch for divergence, see whether to stop."""

import logging
from collections.abc import Iterable
from typing import Generic, TypeVar

from onmtlite.errors import UserError
from onmtlite.training.updater import Updater

logger = logging.getLogger(__name__)

MOST_SKIPPED_UPDATES = 10
MOST_SKIPPED_WITH_SCALING = 40  # fp16 finds its loss scale by overflowing

Work = TypeVar("Work")  # what one update learns from


class Loop(Generic[Work]):
    def run(
        self, updates: Iterable[Work], updater: Updater, done: int = 0, scales_loss: bool = False
    ) -> None:
        """Steps count on from `done`."""
        noted = 0
        for step, work in enumerate(updates, done + 1):
            self.update(work, step)
            if self.watches(step):
                skips, in_a_row = updater.skips.tolist()
                if skips > noted and not scales_loss:
                    logger.warning(
                        "By step %d, %d more updates were not finite, and were skipped.", step, skips - noted
                    )
                noted = skips
                if in_a_row >= (MOST_SKIPPED_WITH_SCALING if scales_loss else MOST_SKIPPED_UPDATES):
                    raise self.diverged(f"{in_a_row} updates in a row were not finite")
            if self.ends_after(work):
                break

    def update(self, work: Work, step: int) -> None:
        """Compute the gradients, and have the updater apply them."""
        raise NotImplementedError

    def watches(self, step: int) -> bool:
        """Whether to look for skipped updates after this step."""
        return True

    def ends_after(self, work: Work) -> bool:
        """Do whatever is due between updates. True stops the loop early."""
        return False

    def diverged(self, sign: str) -> UserError:
        raise NotImplementedError
