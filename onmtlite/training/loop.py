"""The training loop: update, report, validate, save, stop."""

import logging
import math
import time
from collections.abc import Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass
from enum import Enum, auto
from itertools import count

from onmtlite.checkpoint.saver import Saver
from onmtlite.data.loader import BatchLoader, TrainingBatches, UpdateBatches
from onmtlite.errors import Stopped, UserError
from onmtlite.training.gradients import GradientAccumulator
from onmtlite.training.parallel.process_group import ProcessGroup
from onmtlite.training.report import Reporter
from onmtlite.training.signals import StopRequest
from onmtlite.training.spec import TrainingSpec
from onmtlite.training.state import TrainingState
from onmtlite.training.validation import Validator

logger = logging.getLogger(__name__)

HOPELESS_CROSS_ENTROPY = 1000  # an RNN saturates, so its weights can explode and its loss stay finite
QUICK_VALIDATION = 30  # seconds for which a checkpoint may wait
GUESSING_MARGIN = 1.5  # an untrained model's perplexity is a little above the vocabulary's size


class Occasion(Enum):
    """What follows an update."""

    MORE = auto()
    END = auto()
    SIGNAL = auto()


@dataclass
class TrainingLoop:
    spec: TrainingSpec
    state: TrainingState
    batches: TrainingBatches
    loader: BatchLoader
    gradients: GradientAccumulator
    validator: Validator | None
    saver: Saver
    reporter: Reporter
    group: ProcessGroup
    _validation_seconds: float = math.inf  # of the last one

    def run(self) -> None:
        self.state.model.train()
        with (
            self.reporter,
            self.gradients.step.streams,
            closing(self.batches),
            closing(self.loader),
            StopRequest() as stop,
        ):
            self._train(stop)
        self._conclude()

    def _train(self, stop: StopRequest) -> None:
        state, duration = self.state, self.spec.duration
        has_ended = duration.is_over(state.step, state.clock.seconds)
        has_ended |= duration.single_pass and state.awaits_validation and not any(state.order["position"][1:])
        if (
            state.awaits_validation and self.validator
        ):  # the run was stopped between a save and its validation
            has_ended = self._validate_and_save(Occasion.END if has_ended else Occasion.MORE) is Occasion.END
        for update in () if has_ended else self._updates():
            time_is_up = state.clock.tick(self.group)
            rate = self._update(update)
            if time_is_up:
                state.clock.run_out()
            is_last = time_is_up or update.ends_data or state.step == duration.last_step
            if self.reporter.step(state.step, rate, is_last):
                self._check_loss()
            signal = self.group.highest(0 if is_last else stop.signal)
            occasion = Occasion.END if is_last else Occasion.SIGNAL if signal else Occasion.MORE
            if self.validator:
                state.awaits_validation = self.validator.schedule.is_due(state.step, state.clock)
            with self.reporter.paused():
                occasion = self._validate_and_save(occasion)
            if occasion is Occasion.SIGNAL:
                raise Stopped(signal)
            if occasion is Occasion.END:
                return

    def _updates(self) -> Iterator[UpdateBatches]:
        state, duration = self.state, self.spec.duration
        steps = range(state.step + 1, duration.last_step + 1) if duration.last_step else count(state.step + 1)
        counts = (self.spec.stages.accum_count(self.spec.gradients.accum_count, step) for step in steps)
        try:
            yield from self.loader.updates(
                self.batches, counts, duration.single_pass, self.group.rank, self.group.size
            )
        except UserError:  # a bad line must not cost the training before it; every rank meets the same one
            if self.reporter.has_stepped and state.step not in state.saved:
                self._save(Occasion.END)
            raise

    def _update(self, update: UpdateBatches) -> float:
        """Returns the learning rate."""
        state = self.state
        self.spec.stages.set_dropout(state.model, state.step + 1, epochs=state.order["position"][0])
        state.advance(update)
        self.reporter.window.merge(self.gradients.accumulate(update, state.step))
        if any(weight.grad is not None for weight in state.model.parameters()):  # none, if nothing fitted
            state.objective.update(state.step, state.scaler)
            state.updater.update(state.step, state.scaler, spent=state.clock.spent)
            state.scaler.update()
        state.average.update(state.step)
        looks = self.group.device.type == "cpu" or self.reporter.is_due(state.step)  # it waits for a GPU
        if looks and (sign := state.updater.divergence(state.step, state.scaler.is_enabled())):
            raise self._diverged(sign)
        return state.updater.learning_rate(state.step, state.clock.spent)

    def _validate_and_save(self, occasion: Occasion) -> Occasion:
        """Whatever is due after this step. Returns the occasion, which is the end if patience has run out."""
        state, history, started = self.state, self.state.history, time.perf_counter()
        saves = occasion is not Occasion.MORE or self.saver.is_due(state.step)
        validates = occasion is Occasion.END or (state.awaits_validation and occasion is Occasion.MORE)
        if not (self.validator and validates):
            if saves:
                self._save(occasion)
            return occasion
        scores = self._validate(self.validator, occasion if saves else None)
        if state.awaits_validation:  # an extra one at the end must not cost a resumed run patience
            state.awaits_validation = False
            saves |= history.asks_to_save(scores)
            history.add({"step": state.step, **scores})
        self.reporter.validation(state.step, scores, history.patience)
        if history.patience == 0:
            logger.info("Stopping early at step %d: validation no longer improves.", state.step)
            occasion = Occasion.END
        if saves or occasion is Occasion.END:
            self._save(occasion, scores)
        seconds = self.group.highest(round(1000 * (time.perf_counter() - started))) / 1000
        self.validator.schedule.note_cost(seconds, state.clock)
        return occasion

    def _validate(self, validator: Validator, due_save: Occasion | None) -> dict[str, float]:
        """A validation that fails or stalls must not cost the training before it."""
        if due_save and self._validation_seconds > QUICK_VALIDATION:
            self._save(due_save)
            due_save = None
        started = time.perf_counter()
        try:
            scores = self._scores(validator)
        except Exception:
            if due_save and self.group.size == 1:
                self._save(Occasion.END)
            raise
        self._validation_seconds = self.group.highest(math.ceil(time.perf_counter() - started))
        return scores

    def _scores(self, validator: Validator) -> dict[str, float]:
        model = self.state.model.eval()
        self.group.adopt_lead_buffers(model)
        with self.state.average.applied():
            scores = validator.scores(model)
            if self.reporter.options.tensorboard:
                self.reporter.samples(self.state.step, validator.samples(model))
        model.train()
        return scores

    def _save(self, occasion: Occasion, scores: Mapping[str, float] | None = None) -> None:
        state = self.state
        if not state.updater.weights_are_finite():
            raise self._diverged("the weights are not finite, so they are not saved")
        self._check_loss()
        if not self.saver.saves:
            return
        # Weights that no longer give finite gradients must not push good ones out.
        is_suspect = state.updater.skips[1] > 1 and not state.scaler.is_enabled()
        if is_suspect and occasion is Occasion.MORE:
            logger.warning("Step %d is not saved, as its updates keep being skipped.", state.step)
            return
        if scores and state.history.beats(scores, state.best_saved):
            state.best_saved = {"step": state.step, **scores}
        best_step = state.best_saved["step"] if state.best_saved else None
        steps = sorted({*state.saved, state.step})
        state.saved, outdated = (steps, []) if is_suspect else self.saver.rotation(steps, best_step)
        snapshot = state.snapshot(self.group, scores)
        if self.group.leads:
            self.saver.save(snapshot, outdated)
        self.group.wait_for_lead()

    def _conclude(self) -> None:
        best, recent = self.state.best_saved, self.reporter.recent_cross_entropy()
        perplexity = best["ppl"] if best else math.exp(min(recent, 100))
        words = self.state.model.tgt_embeddings.words.num_embeddings
        if perplexity > GUESSING_MARGIN * words:
            logger.warning(
                f"The model is worse than guessing: its {'best validation' if best else 'training'} "
                f"perplexity is {perplexity:.3g}, and a guess among its {words} tokens would get {words}. "
                "Lower -learning_rate, or train for longer."
            )
        elif best:
            logger.info("Best saved checkpoint: %s, perplexity %g", self.saver.path(best["step"]), perplexity)

    def _check_loss(self) -> None:
        """One that is not finite only means skipped updates."""
        if HOPELESS_CROSS_ENTROPY < (recent := self.reporter.recent_cross_entropy()) < math.inf:
            raise self._diverged(f"the cross-entropy is {recent:.3g}")

    def _diverged(self, sign: str) -> UserError:
        saved = self.state.saved
        last_good = (
            f"The last good checkpoint is {self.saver.path(saved[-1])}" if saved else "Nothing was saved"
        )
        return UserError(
            f"Training has diverged: {sign}. {last_good}. Lower -learning_rate, or set -max_grad_norm."
        )
