"""The training loop: accumulate, update, validate, save, stop."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Literal

from pydantic import Field

from onmtlite.batch import Batch
from onmtlite.checkpoint.saver import Saver
from onmtlite.errors import UserError
from onmtlite.options import Options
from onmtlite.training.report import Reporter
from onmtlite.training.state import TrainingState
from onmtlite.training.validation import Validator

logger = logging.getLogger(__name__)

MOST_SKIPPED_UPDATES = 10


class DurationOptions(Options):
    """Training."""

    train_steps: int = Field(
        100000, ge=0, description="Stop at this update, counted from the first run's start; 0 is never."
    )
    single_pass: bool = Field(False, description="Go through the data once instead.")

    def idle(self) -> set[str]:
        return {"train_steps"} if self.single_pass and self.train_steps else set()

    @property
    def last_step(self) -> int:
        """0 if the run has none."""
        return 0 if self.single_pass else self.train_steps


class GradientOptions(Options):
    """Training."""

    accum_count: int = Field(1, gt=0, description="Batches in one update.")
    normalization: Literal["sents", "tokens"] = Field(
        "sents", description="Divide an update's summed loss by its sentences or by its target tokens."
    )


@dataclass
class Trainer:
    duration: DurationOptions
    gradients: GradientOptions
    state: TrainingState
    validator: Validator | None
    saver: Saver
    reporter: Reporter
    _skipped_in_a_row: int = 0
    _best_saved: Mapping[str, float] | None = None

    def train(self) -> None:
        state = self.state
        state.model.train()
        with self.reporter:
            for batches, is_last in self._updates():
                state.step += 1
                self._update(batches)
                self.reporter.step(state.step, state.updater.learning_rate(state.step), is_last)
                with self.reporter.paused():
                    if self._validate_and_save(is_last):
                        logger.info(
                            "Stopping early at step %d: validation has stopped improving.", state.step
                        )
                        break
        if self.saver.best and self._best_saved:
            logger.info("Best saved checkpoint: %s, perplexity %g", self.saver.best, self._best_saved["ppl"])

    def _updates(self) -> Iterator[tuple[list[Batch], bool]]:
        """The batches of each update, and whether it is the run's last."""
        source = self.state.batches
        first_epoch = source.position.epoch
        batches = source.rest_of_epoch() if self.duration.single_pass else source.forever()
        while group := list(islice(batches, self.gradients.accum_count)):
            if self.duration.single_pass:
                is_last = source.position.epoch > first_epoch
            else:
                is_last = self.state.step + 1 == self.duration.train_steps
            yield group, is_last
            if is_last:
                return

    def _update(self, batches: Sequence[Batch]) -> None:
        state = self.state
        layouts = [batch.tgt_in.layout for batch in batches]
        by_tokens = self.gradients.normalization == "tokens"
        weight = sum(layout.tokens if by_tokens else layout.sequences for layout in layouts)
        for batch in batches:
            loss = state.objective.loss(batch, state.step)
            (loss.total / weight).backward()
            self.reporter.window.add(batch, loss)
        state.objective.update(state.step)
        if state.updater.update(state.step):
            state.average.update(state.step)
            self._skipped_in_a_row = 0
            return
        self._skipped_in_a_row += 1
        logger.warning("Step %d is skipped: its gradient is not finite.", state.step)
        if self._skipped_in_a_row == MOST_SKIPPED_UPDATES:
            raise _diverged(f"{MOST_SKIPPED_UPDATES} updates in a row were not finite")

    def _validate_and_save(self, is_last: bool) -> bool:
        """Whatever is due after this step. True if patience has run out."""
        history, step = self.state.history, self.state.step
        saves, gives_up, scores = is_last or self.saver.is_due(step), False, None
        try:
            if self.validator and (self.validator.is_due(step) or is_last):
                scores = self._validate(self.validator)
                if self.validator.is_due(
                    step
                ):  # an extra one at the end must not cost a resumed run patience
                    saves |= bool(history.patience) and history.beats(scores, history.best)
                    history.add({"step": step, **scores})
                    gives_up = history.patience == 0
                self.reporter.validation(step, scores, history.patience)
        finally:  # a failure in validation must not cost the training before it
            if saves or gives_up:
                self._save(scores)
        return gives_up

    def _save(self, scores: Mapping[str, float] | None) -> None:
        if not all(weight.isfinite().all() for weight in self.state.model.parameters()):
            raise _diverged("the weights are not finite, so they are not saved")
        is_best = scores is not None and self.state.history.beats(scores, self._best_saved)
        self.saver.save(self.state.snapshot(), is_best)
        if is_best:
            self._best_saved = scores

    def _validate(self, validator: Validator) -> dict[str, float]:
        model = self.state.model.eval()
        with self.state.average.applied():
            scores = validator.scores(model)
            if self.reporter.options.tensorboard:
                self.reporter.samples(self.state.step, validator.samples(model))
        model.train()
        return scores


def _diverged(sign: str) -> UserError:
    return UserError(f"Training has diverged: {sign}. Lower -learning_rate, or set -max_grad_norm.")
