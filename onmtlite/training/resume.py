"""What a run takes over from `-train_from`."""

import logging
from collections.abc import Mapping
from typing import Any, Literal, Self

import torch
from pydantic import Field, model_validator
from torch import nn

from onmtlite.checkpoint.format import Checkpoint
from onmtlite.checkpoint.saver import Saver, SaverOptions
from onmtlite.errors import UserError
from onmtlite.io.checkpoint_names import find_checkpoint
from onmtlite.io.container import Damaged, intact
from onmtlite.io.storage import is_same_file
from onmtlite.models.builder import ModelSpec
from onmtlite.models.shared_options import BothSidesOptions
from onmtlite.options import Config, Options, Origin
from onmtlite.training.duration import DurationOptions
from onmtlite.training.parallel.process_group import ProcessGroup
from onmtlite.training.plan import Plan
from onmtlite.training.state import TrainingState, random_name
from onmtlite.training.stopping import History

logger = logging.getLogger(__name__)


AUTO = "auto"
_SHORTHANDS = {name: sides[-1] for name, sides in BothSidesOptions.SHORTHANDS.items()}


class ResumeOptions(Options):
    """Checkpoints."""

    train_from: str | None = Field(
        None,
        description="Go on from this checkpoint, with its model, vocabulary and training options. auto takes "
        "the newest whole one of -save_model, or starts afresh.",
    )
    reset_optim: Literal["none", "all", "states", "keep_states"] = Field(
        "none",
        description="With -train_from: all starts a new optimiser at step 0; states clears its moments; "
        "keep_states keeps them and applies the optimiser options that you give.",
    )
    update_vocab: bool = Field(
        False, description="With -train_from: add the data's new words to the vocabulary."
    )

    def idle(self) -> set[str]:
        return set() if self.train_from else {"reset_optim", "update_vocab"}

    @model_validator(mode="after")
    def _auto_only_continues(self) -> Self:
        if self.train_from == AUTO and self.reset_optim in ("all", "states"):
            raise ValueError(
                f"With -train_from auto, -reset_optim {self.reset_optim} would apply at every restart"
            )
        return self


def find_resume(config: Config, team: ProcessGroup) -> "Resume | None":
    options = config.read(ResumeOptions)
    path = options.train_from
    if path == AUTO:
        path = team.gather(_newest_whole(config.read(SaverOptions)) if team.leads else None)[0]
    return Resume(find_checkpoint(path), options, config) if path else None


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


class Resume:
    """An opened checkpoint whose options have become the defaults of `settings`."""

    def __init__(self, path: str, options: ResumeOptions, config: Config) -> None:
        logger.info("Loading checkpoint from %s", path)
        self.checkpoint = checkpoint = Checkpoint.open(path)
        self._options, reset = options, options.reset_optim
        self._reset = reset
        self.step = 0 if reset == "all" else checkpoint.step
        self._seconds = 0.0 if reset == "all" else checkpoint.training.get("seconds", 0.0)
        trained = ModelSpec.read(Config(checkpoint.model_options))
        if checkpoint.is_imported:
            config = self._pass_over_changes(config, trained.values(fixed_only=True))
        wanted = ModelSpec.read(Config(checkpoint.model_options | config.given)).values()
        self._refuse_changes(wanted, trained.values(fixed_only=True), "a trained model's shape cannot change")
        inherited = trained.values()
        if bool(wanted["lambda_ctc"]) != bool(checkpoint.model_options.get("lambda_ctc")):
            raise UserError("-lambda_ctc adds an output layer, so a resumed run cannot turn it on or off.")
        if not checkpoint.training and reset != "all":
            raise UserError(f"{path} holds weights but no optimiser; add -reset_optim all.")
        with intact(path):
            inherited |= checkpoint.training.get("options", {})
            if reset != "all":
                inherited |= self._optimizer_options(config, checkpoint.training["optimizer"])
        for name, old in inherited.items():
            if config.given.get(name, old) != old:
                logger.info("-%s changes from the checkpoint's %s to %s.", name, old, config.given[name])
        has_new_goal = "train_steps" in config.given or "train_minutes" in config.given
        if has_new_goal or not (options.train_from == AUTO or self._is_unfinished(inherited)):
            for goal in DurationOptions.model_fields:  # only an unfinished run's goal still stands
                inherited.pop(goal, None)
        if lost := [
            f"-{name}"
            for name, value in config.values(Origin.PRESET).items()
            if name not in config.given and inherited.get(name, value) != value
        ]:
            logger.warning("The checkpoint's values override -preset for %s.", ", ".join(lost))
        self.config = config.with_values(Origin.CHECKPOINT, inherited, path)
        self._given_seed = config.given.get("seed", -1)

    def _is_unfinished(self, options: Mapping[str, Any]) -> bool:
        if self._reset == "all":
            return False
        goals = (self.step, options["train_steps"]), (self._seconds, 60 * options.get("train_minutes", 0))
        unmet = [done < goal for done, goal in goals if goal]
        return bool(unmet) and all(unmet)

    def load_weights(self, model: nn.Module, prefix: str) -> None:
        self.checkpoint.load_weights(model, prefix, has_grown=True)  # by new words or tags

    def has_finished(self, plan: Plan) -> bool:
        """Whether a restarted command has nothing left to do. For a named checkpoint, that is an error."""
        last_step, training = plan.duration.last_step, self.checkpoint.training
        is_past_end = 0 < last_step <= self.step
        is_past_time = 0 < 60 * plan.duration.train_minutes <= self._seconds
        if self._options.train_from != AUTO:
            if is_past_time:
                raise UserError(
                    f"{self.checkpoint.path} has already had {self._seconds / 60:.3g} minutes, and "
                    "-train_minutes counts from the start. Give more than that."
                )
            if is_past_end:
                raise UserError(
                    f"{self.checkpoint.path} is already at step {self.step}, and -train_steps counts from "
                    f"the start. For {last_step} more steps, give -train_steps {self.step + last_step}."
                )
            return False
        is_own = not self.checkpoint.is_imported
        has_passed = is_own and plan.duration.single_pass and training["order"]["position"][0] > 0
        if (
            has_finished := is_past_end
            or is_past_time
            or has_passed
            or History(plan.stopping, training.get("history", [])).patience == 0
        ):
            logger.info("The run has already finished, with %s.", self.checkpoint.path)
        return has_finished

    def restore(self, state: TrainingState, team: ProcessGroup, saver: Saver) -> None:
        """Put back what the model's own weights do not hold."""
        if self._reset == "all":
            return
        checkpoint, training = self.checkpoint, self.checkpoint.training
        if checkpoint.is_imported:
            logger.info(
                f"{checkpoint.path} is from OpenNMT-py: the run goes on from step {self.step} with its "
                "options, but the optimiser's moments and the data's order start afresh."
            )
            return
        state.clock.seconds = self._seconds
        with intact(checkpoint.path):
            if self._reset != "states":
                state.updater.load_moments(checkpoint.tensors("training.moments."))
            if training.get("loss_scaler"):
                state.scaler.load_state_dict(training["loss_scaler"])
            if checkpoint.tensors("training.unaveraged."):
                state.average.start()
                self.load_weights(state.model, "training.unaveraged.")
            if state.batches.resume(training["order"]):
                state.history = History(state.history.options, training["history"])
                if is_same_file(checkpoint.path, saver.path(checkpoint.step)):
                    self._adopt_saved_files(state)
            else:
                logger.info("The data is not the checkpoint's, so its order and early stopping start afresh.")
            if training["options"].get("objective") == state.options["objective"]:
                state.objective.load_tensors(checkpoint.tensors("training.objective."))
            self._restore_random(team)

    def _adopt_saved_files(self, state: TrainingState) -> None:
        """The run goes on under its own name, so its earlier checkpoints stay in the rotation."""
        state.saved = list(self.checkpoint.training.get("saved", ()))
        best = self.checkpoint.training.get("best_saved")
        if best and set(state.history.options.early_stopping_criteria) <= set(best):
            state.best_saved = best

    def _restore_random(self, team: ProcessGroup) -> None:
        training = self.checkpoint.training
        if self._given_seed not in (-1, training["order"]["seed"]):
            logger.warning("-seed has no effect: a resumed run continues its random state.")
        if (before := training.get("world_size", 1)) != team.size:
            logger.warning(
                f"The checkpoint is from -world_size {before}. The data goes on from where it was, but "
                "its order over updates and the dropout masks differ from an uninterrupted run's."
            )
        random = self.checkpoint.tensors("training.random.")
        if (name := random_name("cpu", team.rank)) in random:
            torch.set_rng_state(random[name])
        if (name := random_name(team.device.type, team.rank)) in random and team.device.type == "cuda":
            torch.cuda.set_rng_state(random[name])

    def _optimizer_options(self, config: Config, saved: Mapping[str, Any]) -> Mapping[str, Any]:
        self._refuse_changes(config.given, {"optim": saved["optim"]}, "add -reset_optim all to change it")
        if self._reset != "keep_states":
            self._refuse_changes(config.given, saved, "add -reset_optim keep_states to change it")
        return saved

    def _pass_over_changes(self, config: Config, fixed: Mapping[str, Any]) -> Config:
        """As OpenNMT-py does. An old command may hold flags that never had an effect on its model."""
        shorthands = {name: fixed[side] for name, side in _SHORTHANDS.items() if side in fixed}
        for name, old in (shorthands | dict(fixed)).items():
            if config.given.get(name, old) not in (old, -1 if name in shorthands else old):
                given, config = config.given[name], config.without([name], Origin.FILE, Origin.FLAG)
                logger.warning(f"-{name} {given} has no effect: {self.checkpoint.path} works as with {old}.")
        return config

    def _refuse_changes(self, wanted: Mapping[str, Any], saved: Mapping[str, Any], remedy: str) -> None:
        for name, old in saved.items():
            if wanted.get(name, old) != old:
                raise UserError(f"-{name} is {wanted[name]} but {self.checkpoint.path} has {old}; {remedy}.")
