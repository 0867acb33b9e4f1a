"""What a run takes over from `-train_from`."""

import logging
from collections.abc import Mapping
from typing import Any, Literal

import torch
from pydantic import Field

from onmtlite.checkpoint.format import Checkpoint
from onmtlite.checkpoint.saver import Origin
from onmtlite.container import intact
from onmtlite.errors import UserError
from onmtlite.models.builder import ModelSpec
from onmtlite.options import Options, Settings
from onmtlite.training.state import TrainingState
from onmtlite.training.stopping import History

logger = logging.getLogger(__name__)


class ResumeOptions(Options):
    """Checkpoints."""

    train_from: str | None = Field(
        None, description="Go on from this checkpoint, with its model, vocabulary and training options."
    )
    reset_optim: Literal["none", "all", "states", "keep_states"] = Field(
        "none",
        description="With -train_from: all starts a new optimiser at step 0; states clears its moments; "
        "keep_states keeps them and applies the optimiser options that you give.",
    )

    def idle(self) -> set[str]:
        return set() if self.train_from else {"reset_optim"}


class Resume:
    """An opened checkpoint whose options have become the defaults of `settings`."""

    def __init__(self, path: str, reset: str, settings: Settings) -> None:
        logger.info("Loading checkpoint from %s", path)
        self.checkpoint = checkpoint = Checkpoint.open(path)
        self._reset = reset
        self.step = 0 if reset == "all" else checkpoint.step
        fixed = ModelSpec.read(Settings(checkpoint.model_options)).values(fixed_only=True)
        wanted = ModelSpec.read(Settings(checkpoint.model_options | settings.given)).values()
        self._refuse_changes(wanted, fixed, "a trained model's shape cannot change")
        inherited = dict(checkpoint.model_options)
        if bool(wanted["lambda_ctc"]) != bool(checkpoint.model_options.get("lambda_ctc")):
            raise UserError("-lambda_ctc adds an output layer, so a resumed run cannot turn it on or off.")
        if not checkpoint.training and reset != "all":
            raise UserError(f"{path} holds weights but no optimiser; add -reset_optim all.")
        with intact(path):
            inherited |= checkpoint.training.get("options", {})
            if reset != "all":
                inherited |= self._optimizer_options(settings, checkpoint.training["optimizer"])
        for name, old in inherited.items():
            if settings.given.get(name, old) != old:
                logger.info("-%s changes from the checkpoint's %s to %s.", name, old, settings.given[name])
        if reset == "all" or inherited["train_steps"] <= self.step:
            inherited.pop("train_steps", None)  # only an unfinished run's goal still stands
        settings.inherit(inherited)
        self._given_seed = settings.given.get("seed", -1)

    @property
    def origin(self) -> Origin:
        return Origin(self.checkpoint.path, self.step)

    def check_steps_remain(self, last_step: int) -> None:
        if 0 < last_step <= self.step:
            raise UserError(
                f"{self.checkpoint.path} is already at step {self.step}, and -train_steps counts from the "
                f"first run's start. For {last_step} more steps, give -train_steps {self.step + last_step}."
            )

    def restore(self, state: TrainingState) -> None:
        """Put back what the model's own weights do not hold."""
        if self._reset == "all":
            return
        checkpoint = self.checkpoint
        with intact(checkpoint.path):
            if self._reset != "states":
                state.updater.load_moments(checkpoint.tensors("training.moments."))
            if checkpoint.tensors("training.unaveraged."):
                state.average.start()
                checkpoint.load_weights(state.model, "training.unaveraged.")
            if state.batches.resume(checkpoint.training["order"]):
                state.history = History(state.history.options, checkpoint.training["history"])
            else:
                logger.info("The data is not the checkpoint's, so its order and early stopping start afresh.")
            if checkpoint.training["options"].get("objective") == state.options["objective"]:
                state.objective.load_tensors(checkpoint.tensors("training.objective."))
            if self._given_seed not in (-1, checkpoint.training["order"]["seed"]):
                logger.warning("-seed has no effect: a resumed run continues its random state.")
            random = checkpoint.tensors("training.random.")
            torch.set_rng_state(random["cpu"])
            if "cuda" in random and next(state.model.parameters()).is_cuda:
                torch.cuda.set_rng_state(random["cuda"])

    def _optimizer_options(self, settings: Settings, saved: Mapping[str, Any]) -> Mapping[str, Any]:
        self._refuse_changes(settings.given, {"optim": saved["optim"]}, "add -reset_optim all to change it")
        if self._reset != "keep_states":
            self._refuse_changes(settings.given, saved, "add -reset_optim keep_states to change it")
        return saved

    def _refuse_changes(self, wanted: Mapping[str, Any], saved: Mapping[str, Any], remedy: str) -> None:
        for name, old in saved.items():
            if wanted.get(name, old) != old:
                raise UserError(f"-{name} is {wanted[name]} but {self.checkpoint.path} has {old}; {remedy}.")
