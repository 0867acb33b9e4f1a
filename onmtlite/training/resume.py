"""The checkpoint that a run starts from, and the state that the run takes over from it."""

import logging
from dataclasses import dataclass
from typing import Literal, Self

import torch
from pydantic import Field, model_validator

from onmtlite.checkpoint.format import Checkpoint, weights_of
from onmtlite.checkpoint.rows import RowMap
from onmtlite.checkpoint.saver import Saver, SaverOptions
from onmtlite.data.lexicon import Lexicon
from onmtlite.data.loader import TrainingBatches
from onmtlite.errors import UserError
from onmtlite.io.checkpoint_names import find_checkpoint
from onmtlite.io.container import Damaged, intact
from onmtlite.io.storage import is_same_file
from onmtlite.models.seq2seq import Seq2Seq
from onmtlite.options import Config, Options
from onmtlite.training.parallel.process_group import ProcessGroup
from onmtlite.training.spec import TrainingSpec
from onmtlite.training.state import TrainingState, random_name
from onmtlite.training.validation import History

logger = logging.getLogger(__name__)

AUTO = "auto"
SPENT_SCHEDULE = 0.1  # of its peak rate

Reset = Literal["none", "all", "states", "keep_states"]


class ResumeOptions(Options):
    """Checkpoints."""

    train_from: str | None = Field(
        None,
        description="Go on from this checkpoint or prefix, with its model, vocabulary and training options; "
        "or fine-tune hf://ORG/NAME or its folder. auto is -resume with a new model.",
    )
    resume: bool = Field(
        False,
        description="If -save_model already has a whole checkpoint, go on from the newest, whatever "
        "-train_from says. The same command then finishes an interrupted run.",
    )
    reset_optim: Reset = Field(
        "none",
        description="With -train_from: all starts a new optimizer at step 0; states clears its state; "
        "keep_states keeps that and applies the optimizer options that you give.",
    )
    update_vocab: bool = Field(
        False, description="With -train_from: add the data's new words to the vocabulary."
    )

    def idle(self) -> set[str]:
        return set() if self.train_from or self.resume else {"reset_optim", "update_vocab"}

    @model_validator(mode="after")
    def _auto_only_continues(self) -> Self:
        if self.train_from == AUTO and self.reset_optim in ("all", "states"):
            raise ValueError(
                f"With -train_from auto, -reset_optim {self.reset_optim} would apply at every restart"
            )
        return self


@dataclass(frozen=True)
class Resume:
    checkpoint: Checkpoint
    reset: Reset
    is_restart: bool  # it is the newest of the same command's own checkpoints

    @property
    def step(self) -> int:
        return 0 if self.reset == "all" else self.checkpoint.step

    @property
    def seconds(self) -> float:
        return 0.0 if self.reset == "all" else self.checkpoint.training.get("seconds", 0.0)

    def has_finished(self, spec: TrainingSpec) -> bool:
        """Whether a restarted command has nothing left to do. For a named checkpoint, that is an error."""
        last_step, path, training = spec.duration.last_step, self.checkpoint.path, self.checkpoint.training
        is_over = spec.duration.is_over(self.step, self.seconds)
        if is_over and not self.is_restart:
            raise UserError(
                f"{path} is already at step {self.step}, and -train_steps counts from the start. For "
                f"{last_step} more steps, give -train_steps {self.step + last_step}."
                if 0 < last_step <= self.step
                else f"{path} has already had {self.seconds / 60:.3g} minutes, and -train_minutes counts "
                "from the start. Give more than that, or -preset finetune to start a new schedule."
            )
        if not self.is_restart or training.get("awaits_validation"):
            return False
        has_passed = spec.duration.single_pass and training.get("order", {}).get("position", [0])[0] > 0
        has_given_up = History(spec.stopping, training.get("history", [])).patience == 0
        if has_finished := is_over or has_passed or has_given_up:
            logger.info("The run has already finished, with %s.", path)
        return has_finished

    @torch.no_grad()
    def load_weights(self, model: Seq2Seq, lexicon: Lexicon) -> None:
        """`lexicon` may have other tokens than the checkpoint's, and the model new LoRA adapters."""
        stored, wanted = self.checkpoint.tensors("model."), weights_of(model)
        if not self.checkpoint.model_options.get("lora_rank"):
            wanted = {name: weight for name, weight in wanted.items() if ".adapters." not in name}
        rows = RowMap(self.checkpoint.lexicon, lexicon)
        for name in sorted(stored.keys() | wanted.keys()):
            weight = rows.applied(name, stored[name]) if name in stored else None
            if weight is None or name not in wanted or weight.shape != wanted[name].shape:
                raise UserError(
                    f"{self.checkpoint.path} does not fit the model that its options describe, at {name}."
                )
            wanted[name].copy_(weight)

    def added_tokens(self, lexicon: Lexicon) -> dict[str, list[str]]:
        """Those of each side that the frozen model under a LoRA run never learnt."""
        earlier, rows = (
            self.checkpoint.training.get("added_tokens", {}),
            RowMap(self.checkpoint.lexicon, lexicon),
        )
        return {
            name: [token for token in earlier.get(name, ()) if token in side.vocab]
            + side.vocab.decode(rows.added(name))
            for name, side in lexicon.sides.items()
        }

    def restore(
        self,
        state: TrainingState,
        batches: TrainingBatches,
        lexicon: Lexicon,
        group: ProcessGroup,
        saver: Saver,
    ) -> None:
        """Put back what the model's own weights do not hold."""
        checkpoint, training = self.checkpoint, self.checkpoint.training
        given_seed = state.given.get("seed", -1)
        state.given = training.get("given", {}) | state.given
        state.pretrained, state.longest_source = checkpoint.pretrained, training.get("longest_source", 0)
        if self.reset == "all":
            return
        if checkpoint.is_imported:
            logger.info(
                f"{checkpoint.path} is from OpenNMT-py: the run goes on from step {self.step} with its "
                "options, but the optimizer's state and the data's order start afresh."
            )
            return
        state.clock.seconds = self.seconds
        rows = RowMap(checkpoint.lexicon, lexicon)
        with intact(checkpoint.path):
            if self.reset != "states":
                state.updater.load_optimizer_state(rows.applied_to(checkpoint.tensors("training.moments.")))
            if training.get("loss_scaler"):
                state.scaler.load_state_dict(training["loss_scaler"])
            if unaveraged := rows.applied_to(checkpoint.tensors("training.unaveraged.")):
                state.average.start()
                state.model.load_state_dict(unaveraged, strict=False)
            if batches.resume(training["order"]):
                state.order = batches.describe()
                self._restore_validations(state, saver)
            else:
                logger.info("The data is not the checkpoint's, so its order and early stopping start afresh.")
            if training["options"].get("objective") == state.options["objective"]:
                state.objective.load_tensors(checkpoint.tensors("training.objective."))
            if given_seed not in (-1, training["order"]["seed"]):
                logger.warning("-seed has no effect: a resumed run continues its random state.")
            self._restore_random(group)

    def warn_of_pitfalls(self, state: TrainingState) -> None:
        """Two ways to adapt a trained model that look right and are not."""
        before, updater = self.checkpoint.training, state.updater
        remedy = f"To fine-tune, give -train_from {self.checkpoint.path} -preset finetune."
        if self.reset == "all":
            old, new = before.get("optimizer", {}).get("optim"), updater.spec.options
            if updater.spec.is_default and old != new.optim:
                logger.warning(
                    f"-reset_optim all replaces the checkpoint's optimizer, {old or 'now unknown'}, with the "
                    f"default: {new.optim} at rate {new.learning_rate:g}. That can ruin the model. {remedy}"
                )
            return
        goals = ("train_steps", "train_minutes")
        has_same_goal = all(before["options"].get(goal, 0) == state.options[goal] for goal in goals)
        has_same_data = before.get("order", {}).get("data") == state.order["data"]
        share = updater.learning_rate(state.step + 1, state.clock.spent) / updater.peak_rate(state.step + 1)
        if share < SPENT_SCHEDULE and not (has_same_goal and has_same_data):
            logger.warning(
                f"The checkpoint's schedule has run down: the rate is {share:.0%} of its peak, so little "
                f"will be learnt. {remedy}"
            )

    def _restore_validations(self, state: TrainingState, saver: Saver) -> None:
        training = self.checkpoint.training
        state.history = History(state.history.options, training["history"])
        state.awaits_validation = training.get("awaits_validation", False)
        # A run that goes on under its own name keeps its earlier checkpoints in the rotation.
        if is_same_file(self.checkpoint.path, saver.path(self.step)):
            state.saved, best = list(training.get("saved", ())), training.get("best_saved")
            if best and set(state.history.options.early_stopping_criteria) <= set(best):
                state.best_saved = best

    def _restore_random(self, group: ProcessGroup) -> None:
        if (before := self.checkpoint.training.get("world_size", 1)) != group.size:
            logger.warning(
                f"The checkpoint is from -world_size {before}. The data goes on from where it was, but "
                "its order over updates and the dropout masks differ from an uninterrupted run's."
            )
        random = self.checkpoint.tensors("training.random.")
        if (name := random_name("cpu", group.rank)) in random:
            torch.set_rng_state(random[name])
        if (name := random_name(group.device.type, group.rank)) in random and group.device.type == "cuda":
            torch.cuda.set_rng_state(random[name])


def find_resume(config: Config, group: ProcessGroup) -> Resume | None:
    options, own = config.read(ResumeOptions), None
    if options.resume or options.train_from == AUTO:
        own = group.gather(_newest_whole(config.read(SaverOptions)) if group.leads else None)[0]
    if not own and options.train_from in (None, "", AUTO):
        return None
    path = own or find_checkpoint(options.train_from or "")
    logger.info("Loading checkpoint from %s", path)
    checkpoint, reset = Checkpoint.open(path), options.reset_optim
    if own:
        return Resume(checkpoint, "keep_states" if reset == "keep_states" else "none", is_restart=True)
    if "reset_optim" not in config.given and config.values().get("preset") == "finetune":
        reset = "all"
    if not checkpoint.training and reset != "all":
        raise UserError(f"{path} holds weights but no optimizer; add -preset finetune or -reset_optim all.")
    return Resume(checkpoint, reset, is_restart=False)


def _newest_whole(saver: SaverOptions) -> str | None:
    for step in reversed(saver.steps_on_disk()):
        try:
            return Checkpoint.open(saver.path(step)).path
        except Damaged as problem:
            logger.warning("Passing over a checkpoint: %s", problem)
    logger.info(
        "There is no checkpoint %s yet, so the run starts afresh.", saver.path(0).replace("0.pt", "N.pt")
    )
    return None
