"""The training of a sequence-to-sequence model: update, report, validate, save, stop."""

import logging
import math
from collections.abc import Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

from onmtlite.checkpoint.saver import Saver
from onmtlite.data.prepared import Examples
from onmtlite.errors import Stopped, UserError
from onmtlite.training.duration import DurationOptions
from onmtlite.training.gradients import Gradients
from onmtlite.training.loop import Loop
from onmtlite.training.parallel.process_group import ProcessGroup
from onmtlite.training.report import Reporter
from onmtlite.training.signals import StopRequest
from onmtlite.training.stages import StageOptions
from onmtlite.training.state import TrainingState
from onmtlite.training.validation import Validator

logger = logging.getLogger(__name__)

HOPELESS_CROSS_ENTROPY = 1000  # an RNN saturates, so its weights can explode and its loss stay finite


class Update(NamedTuple):
    batches: list[Examples]  # of all ranks
    ends_data_or_steps: bool
    time_is_up: bool
    stop: StopRequest


@dataclass
class Trainer(Loop[Update]):
    duration: DurationOptions
    stages: StageOptions
    state: TrainingState
    gradients: Gradients
    validator: Validator | None
    saver: Saver
    reporter: Reporter
    team: ProcessGroup

    def train(self) -> None:
        state = self.state
        state.model.train()
        with (
            self.reporter,
            self.gradients.side_by_side.streams,
            closing(state.batches),
            StopRequest() as stop,
        ):
            self.run(self._updates(stop), state.updater, state.step, state.scaler.is_enabled())
        if state.best_saved:
            best = self.saver.path(state.best_saved["step"])
            logger.info("Best saved checkpoint: %s, perplexity %g", best, state.best_saved["ppl"])

    def _updates(self, stop: StopRequest) -> Iterator[Update]:
        source, single_pass = self.state.batches, self.duration.single_pass
        first_epoch = source.position.epoch
        batches = source.rest_of_epoch() if single_pass else source.forever()
        while group := self._next_group(batches):
            is_last = (
                source.position.epoch > first_epoch
                if single_pass
                else self.state.step + 1 == self.duration.train_steps
            )
            yield Update(group, is_last, self.state.clock.tick(self.team), stop)

    def _next_group(self, batches: Iterator[Examples]) -> list[Examples]:
        state, position = self.state, self.state.batches.position
        count = self.stages.accum_count(self.gradients.options.accum_count, state.step + 1)
        try:
            return list(islice(batches, count * self.team.size))
        except UserError:  # a bad line must not cost the training before it; every rank meets the same one
            if self.reporter.has_stepped and state.step not in state.saved:
                state.batches.position = position
                self._save(None, is_final=True)
            raise

    def update(self, work: Update, step: int) -> None:
        state = self.state
        state.step = step
        self.stages.set_dropout(state.model, state.step)
        self.reporter.window.merge(self.gradients.compute(work.batches, state.step))
        if any(weight.grad is not None for weight in state.model.parameters()):  # none, if nothing fitted
            state.objective.update(state.step, state.scaler)
            state.updater.update(state.step, state.scaler, spent=state.clock.spent)
            state.scaler.update()
        state.average.update(state.step)

    def watches(self, step: int) -> bool:
        return self.team.device.type == "cpu" or self.reporter.is_due(step)  # looking waits for a GPU

    def ends_after(self, work: Update) -> bool:
        state = self.state
        rate = state.updater.learning_rate(state.step, state.clock.spent)
        if work.time_is_up:
            state.clock.run_out()
        is_last = work.ends_data_or_steps or work.time_is_up
        if self.reporter.step(state.step, rate, is_last):
            self._check_loss()
        signal = self.team.highest(0 if is_last else work.stop.signal)
        with self.reporter.paused():
            if self._validate_and_save(is_last, must_save=bool(signal)):
                logger.info("Stopping early at step %d: validation no longer improves.", state.step)
                return True
        if signal:
            raise Stopped(signal)
        return is_last

    def _validate_and_save(self, is_last: bool, must_save: bool) -> bool:
        """Whatever is due after this step. True if patience has run out."""
        history, step = self.state.history, self.state.step
        saves, gives_up, scores = is_last or must_save or self.saver.is_due(step), False, None
        if self.validator and (self.validator.is_due(step) or is_last):
            try:
                scores = self._validate(self.validator)
            except Exception:
                if saves and self.team.size == 1:  # it must not cost the training before it
                    self._save(None, is_final=True)
                raise
            if self.validator.is_due(step):  # an extra one at the end must not cost a resumed run patience
                saves |= bool(history.patience) and history.beats(scores, history.best)
                history.add({"step": step, **scores})
                gives_up = history.patience == 0
            self.reporter.validation(step, scores, history.patience)
        if saves or gives_up:
            self._save(scores, is_final=is_last or must_save or gives_up)
        return gives_up

    def _save(self, scores: Mapping[str, float] | None, is_final: bool) -> None:
        state = self.state
        if not all(weight.isfinite().all() for weight in state.model.parameters()):
            raise self.diverged("the weights are not finite, so they are not saved")
        self._check_loss()
        if not self.saver.saves:
            return
        # Weights that no longer give finite gradients must not push good ones out.
        is_suspect = state.updater.skips[1] > 1 and not state.scaler.is_enabled()
        if is_suspect and not is_final:
            logger.warning("Step %d is not saved, as its updates keep being skipped.", state.step)
            return
        if scores and state.history.beats(scores, state.best_saved):
            state.best_saved = {"step": state.step, **scores}
        best_step = state.best_saved["step"] if state.best_saved else None
        steps = [*state.saved, state.step]
        state.saved, outdated = (steps, []) if is_suspect else self.saver.rotation(steps, best_step)
        snapshot = state.snapshot(self.team)
        if self.team.leads:
            self.saver.save(snapshot, outdated)
        self.team.wait_for_lead()

    def _check_loss(self) -> None:
        """One that is not finite only means skipped updates."""
        if HOPELESS_CROSS_ENTROPY < (recent := self.reporter.recent_cross_entropy()) < math.inf:
            raise self.diverged(f"the cross-entropy is {recent:.3g}")

    def _validate(self, validator: Validator) -> dict[str, float]:
        model = self.state.model.eval()
        self.team.adopt_lead_buffers(model)
        with self.state.average.applied():
            scores = validator.scores(model)
            if self.reporter.options.tensorboard:
                self.reporter.samples(self.state.step, validator.samples(model))
        model.train()
        return scores

    def diverged(self, sign: str) -> UserError:
        saved = self.state.saved
        last_good = (
            f"The last good checkpoint is {self.saver.path(saved[-1])}" if saved else "Nothing was saved"
        )
        return UserError(
            f"Training has diverged: {sign}. {last_good}. Lower -learning_rate, or set -max_grad_norm."
        )
