"""A training run's options: to the preset, the file and the flags, this adds the checkpoint and the data."""

import logging
from collections.abc import Mapping
from typing import Any

from onmtlite.checkpoint.format import Checkpoint
from onmtlite.data.loader import BatchOptions
from onmtlite.data.opening import OpenedData
from onmtlite.errors import UserError
from onmtlite.io.container import intact
from onmtlite.models.builder import ModelSpec
from onmtlite.models.shared_options import BothSidesOptions
from onmtlite.options import Config, Origin
from onmtlite.training.duration import DurationOptions
from onmtlite.training.resume import Resume

logger = logging.getLogger(__name__)

_SHORTHANDS = {name: sides[-1] for name, sides in BothSidesOptions.SHORTHANDS.items()}


def with_checkpoint(config: Config, resume: Resume | None) -> Config:
    """The checkpoint's options stand in for the preset's and the defaults. Some cannot be changed."""
    if not resume:
        return config
    checkpoint = resume.checkpoint
    trained = ModelSpec.read(Config(checkpoint.model_options))
    fixed, inherited = trained.values(fixed_only=True), trained.values()
    if checkpoint.is_imported:
        config = _without_changes(config, fixed, checkpoint)
    wanted = ModelSpec.read(Config(checkpoint.model_options | config.given)).values()
    _refuse_changes(wanted, fixed, checkpoint, "a trained model's shape cannot change")
    if bool(wanted["lambda_ctc"]) != bool(inherited["lambda_ctc"]):
        raise UserError("-lambda_ctc adds an output layer, so a resumed run cannot turn it on or off.")
    with intact(checkpoint.path):
        inherited |= checkpoint.training.get("options", {})
        if resume.reset != "all":
            inherited |= _optimizer_options(config, resume)
    for name, old in inherited.items():
        if config.given.get(name, old) != old:
            logger.info("-%s changes from the checkpoint's %s to %s.", name, old, config.given[name])
    has_new_goal = "train_steps" in config.given or "train_minutes" in config.given
    if has_new_goal or not (resume.is_restart or _is_unfinished(resume, inherited)):
        for goal in DurationOptions.model_fields:  # only an unfinished run's goal still stands
            inherited.pop(goal, None)
    if lost := [
        f"-{name}"
        for name, value in config.values(Origin.PRESET).items()
        if name not in config.given and inherited.get(name, value) != value
    ]:
        logger.warning("The checkpoint's values override -preset for %s.", ", ".join(lost))
    return config.with_values(Origin.CHECKPOINT, inherited, checkpoint.path)


def with_data(config: Config, data: OpenedData) -> Config:
    """With what follows from the data, and without the preset's values that the data rules out."""
    implied = {"model_type": data.lexicon.data_type}
    if data.is_block:
        implied["log_style"] = "yaml"
        if "valid_batch_size" in config.given:
            implied["valid_batch_type"] = config.read(BatchOptions).batch_type
        if "preset" in config.given and not data.lexicon.tgt.tokenizer.splitters:
            logger.warning(
                "The presets are tuned for shared subwords, and no transform makes any; see -learn_subwords."
            )
    if not data.lexicon.shares_vocab:
        config = config.without(["share_embeddings"], Origin.PRESET)
    if not data.lexicon.src.is_text:  # a preset's tokens are words, and not pixels or frames
        config = config.without(["batch_type", "batch_size"], Origin.PRESET)
    return config.with_values(Origin.DATA, implied)


def _is_unfinished(resume: Resume, options: Mapping[str, Any]) -> bool:
    if resume.reset == "all":
        return False
    goal = DurationOptions(train_steps=options["train_steps"], train_minutes=options.get("train_minutes", 0))
    return bool(goal.last_step or goal.train_minutes) and not goal.is_over(resume.step, resume.seconds)


def _optimizer_options(config: Config, resume: Resume) -> Mapping[str, Any]:
    checkpoint, saved = resume.checkpoint, resume.checkpoint.training["optimizer"]
    _refuse_changes(config.given, {"optim": saved["optim"]}, checkpoint, "add -reset_optim all to change it")
    if resume.reset != "keep_states":
        _refuse_changes(config.given, saved, checkpoint, "add -reset_optim keep_states to change it")
    return saved


def _without_changes(config: Config, fixed: Mapping[str, Any], checkpoint: Checkpoint) -> Config:
    """As OpenNMT-py does. An old command may hold flags that never had an effect on its model."""
    shorthands = {name: fixed[side] for name, side in _SHORTHANDS.items() if side in fixed}
    for name, old in (shorthands | dict(fixed)).items():
        if config.given.get(name, old) not in (old, -1 if name in shorthands else old):
            given, config = config.given[name], config.without([name], Origin.FILE, Origin.FLAG)
            logger.warning(f"-{name} {given} has no effect: {checkpoint.path} works as with {old}.")
    return config


def _refuse_changes(
    wanted: Mapping[str, Any], saved: Mapping[str, Any], checkpoint: Checkpoint, remedy: str
) -> None:
    for name, old in saved.items():
        if wanted.get(name, old) != old:
            raise UserError(f"-{name} is {wanted[name]} but {checkpoint.path} has {old}; {remedy}.")
