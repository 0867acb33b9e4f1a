"""A training run's options: to the preset, the file and the flags, this adds the checkpoint and the data."""

import logging
import math
from collections.abc import Mapping
from typing import Any

import torch

from onmtlite.api.arguments import catalogued_schema
from onmtlite.api.preprocessing import fit_preset_to_data
from onmtlite.checkpoint.format import Checkpoint
from onmtlite.data.loader import BatchOptions
from onmtlite.data.opening import OpenedData
from onmtlite.data.shards import SIDES
from onmtlite.errors import UserError
from onmtlite.io.container import intact
from onmtlite.io.hub import is_pretrained
from onmtlite.models.builder import ModelSpec
from onmtlite.models.lora import LoraOptions
from onmtlite.models.shared_options import BothSidesOptions
from onmtlite.options import Config, Origin
from onmtlite.options.presets import auto, preset_values, section_values
from onmtlite.training.duration import DurationOptions
from onmtlite.training.parallel.process_group import ProcessGroup
from onmtlite.training.resume import AUTO, Resume

logger = logging.getLogger(__name__)

_FEWEST_EXAMPLES = 4  # of the mean length, in a batch for fine-tuning
_SENTENCES = 16  # in such a batch, if it is counted in sentences
_RELATIVE = "relative_adam"
_DROPOUTS = {"dropout", "attention_dropout", "lora_dropout"}
_SHORTHANDS = {name: sides[-1] for name, sides in BothSidesOptions.SHORTHANDS.items()}


def with_preset(config: Config) -> Config:
    """A pretrained model is fine-tuned unless another preset is named, as the defaults would ruin it."""
    given = config.given
    start = given.get("train_from") or AUTO
    if given.get("preset") == "finetune" and start == AUTO:
        raise UserError("-preset finetune needs a model: give -train_from, and -resume to restart the run.")
    if given.get("lora_rank") and start == AUTO:
        raise UserError("-lora_rank freezes a trained model, so give one with -train_from.")
    if "preset" not in given and is_pretrained(start):
        logger.info("Using -preset finetune, as %s is a pretrained model.", start)
        values = preset_values(given | {"preset": "finetune"}, "train", catalogued_schema("train"))
        config = config.with_values(Origin.PRESET, values | {"preset": "finetune"}, "finetune")
    return fit_preset_to_data(config)


def with_checkpoint(config: Config, resume: Resume | None, device: torch.device) -> Config:
    """The checkpoint's options stand in for the preset's and the defaults. Some cannot be changed."""
    if not resume:
        return config
    checkpoint = resume.checkpoint
    trained = ModelSpec.read(Config(checkpoint.model_options))
    fixed, inherited = trained.values(fixed_only=True), trained.values()
    if not inherited["lora_rank"]:  # adapters may be added
        fixed = {name: value for name, value in fixed.items() if name not in LoraOptions.model_fields}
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
    if config.values().get("preset") == "finetune":
        config = _with_finetuning(config, checkpoint, device)
        if not resume.is_restart:
            _warn_of_second_trimming(config, checkpoint)
        if resume.reset == "all":  # the point is a new recipe, so here the preset comes first
            inherited = {
                name: own for name, own in inherited.items() if name not in config.values(Origin.PRESET)
            }
    for name, old in inherited.items():
        if config.given.get(name, old) != old:
            logger.info("-%s changes from the checkpoint's %s to %s.", name, old, config.given[name])
    has_new_goal = "train_steps" in config.given or "train_minutes" in config.given
    if has_new_goal or not (resume.is_restart or _is_unfinished(resume, inherited)):
        for goal in DurationOptions.model_fields:  # only an unfinished run's goal still stands
            inherited.pop(goal, None)
    if not resume.is_restart or checkpoint.training.get("given", {}).get("preset") != config.given.get(
        "preset"
    ):
        _warn_of_lost_preset(config, inherited)
    if config.given.keys() & _DROPOUTS or config.given.get("objective") == "consistency":
        inherited["dropout_after_epochs"] = 0
    return config.with_values(Origin.CHECKPOINT, inherited, checkpoint.path)


def with_data(config: Config, data: OpenedData, group: ProcessGroup) -> Config:
    """With what follows from the data, and without the preset's values that the data rules out."""
    if config.given.get("preset") == "auto" and not config.values(Origin.CHECKPOINT):
        config = _with_chosen_size(config, data, group)
    config = _with_fitting_batch(config, data)
    implied = {"model_type": data.lexicon.src.model_type}
    if data.is_block:
        implied["log_style"] = "yaml"
        if "valid_batch_size" in config.given:
            implied["valid_batch_type"] = config.read(BatchOptions).batch_type
        if config.given.get("preset") not in (None, "finetune") and not data.lexicon.tgt.tokenizer.splitters:
            logger.warning(
                "The presets are tuned for shared subwords, and no transform makes any; see -learn_subwords."
            )
    if not data.lexicon.shares_vocab:
        config = config.without(["share_embeddings"], Origin.PRESET)
    return config.with_values(Origin.DATA, implied)


def _warn_of_lost_preset(config: Config, inherited: Mapping[str, Any]) -> None:
    if lost := [
        f"-{name}"
        for name, value in config.values(Origin.PRESET).items()
        if name not in config.given and inherited.get(name, value) != value
    ]:
        logger.warning("The checkpoint's values override -preset for %s.", ", ".join(lost))


def _warn_of_second_trimming(config: Config, checkpoint: Checkpoint) -> None:
    tokenizer = checkpoint.lexicon.tgt.tokenizer.pretrained
    if tokenizer and tokenizer.is_trimmed and any(map(config.given.get, ("trim_vocab", "trim_vocab_text"))):
        logger.warning("-trim_vocab has no effect: the vocabulary of %s is already cut.", checkpoint.path)


def _with_finetuning(config: Config, checkpoint: Checkpoint, device: torch.device) -> Config:
    """The preset's sections for this model and device, and no sequence beyond the model's positions."""
    model = checkpoint.model_options | config.given
    sections = ["gpu"] * (device.type == "cuda") + [checkpoint.pretrained.get("family", "scratch")]
    values = section_values(
        "finetune", sections + ["lora"] * bool(model.get("lora_rank")), catalogued_schema("train")
    )
    if (config.values(Origin.PRESET) | values)["optim"] == _RELATIVE:
        if "learning_rate" in config.given:  # the rates that people know from elsewhere are absolute
            values["optim"] = "adam"
        elif config.given.get("optim", _RELATIVE) != _RELATIVE:
            raise UserError(
                f"-optim {config.given['optim']} needs a -learning_rate, as the preset's is relative to each "
                "weight's scale. For Adam, try 1e-3 with T5 and 1e-4 with other models."
            )
    if model.get("position_encoding") and model.get("position_encoding_type") == "Learned":
        most = model["n_positions"] - model["position_shift"]
        limits = {"src_seq_length": most, "src_seq_length_trunc": most, "tgt_seq_length": most - 1}
        preset = config.values(Origin.PRESET)
        values |= {name: min(preset[name], limit) for name, limit in limits.items() if name in preset}
    if not checkpoint.lexicon.src.is_text:  # its lengths are not in tokens
        config = config.without(["src_seq_length", "src_seq_length_trunc"], Origin.PRESET)
    return config.with_values(Origin.PRESET, values, "finetune")


def _with_fitting_batch(config: Config, data: OpenedData) -> Config:
    """A preset counts the tokens of sentences. That would hold only an article or two, and no picture."""
    preset = config.values(Origin.PRESET)
    if not data.lexicon.src.is_text:
        batches = [own for own in ("batch", "valid_batch") if preset.get(f"{own}_type") == "tokens"]
        return config.without([f"{own}_{end}" for own in batches for end in ("type", "size")], Origin.PRESET)
    if config.values().get("preset") != "finetune" or not (size := preset.get("batch_size")):
        return config
    if config.values()["batch_type"] == "sents":
        return config.with_values(Origin.PRESET, {"batch_size": _SENTENCES}, "finetune")
    fewest = _FEWEST_EXAMPLES * max(map(data.mean_length, SIDES))
    if "batch_type" not in config.given and config.given.get("batch_size", math.inf) < fewest:
        logger.warning("-batch_size counts tokens here, and holds few examples; see -batch_type sents.")
    while size < fewest:
        size *= 2
    return config.with_values(Origin.PRESET, {"batch_size": size}, "finetune")


def _with_chosen_size(config: Config, data: OpenedData, group: ProcessGroup) -> Config:
    tokens = len(data.train) * (data.mean_length("tgt") + 1)
    speed = auto.GPU_FLOPS if group.device.type == "cuda" else auto.CPU_THREAD_FLOPS * torch.get_num_threads()
    flops = sum(group.gather(speed)) * 60 * config.read(DurationOptions).train_minutes or math.inf
    size = auto.choose_size(tokens, flops)
    recipe = preset_values(config.given | {"preset": size.preset}, "train", catalogued_schema("train"))
    fitted = auto.fitted_values(size, recipe | config.given, tokens, flops / group.size)
    config = config.with_values(Origin.PRESET, recipe | config.values(Origin.PRESET) | fitted, "auto")
    logger.info(
        f"For {tokens:,.0f} target tokens, -preset auto chooses -preset {size.preset} "
        f"-batch_size {config.values()['batch_size']} -dropout {config.values()['dropout']}."
    )
    return config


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
