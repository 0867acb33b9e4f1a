"""One training run, as each of its processes goes through it."""

import logging
from collections.abc import Sequence

import torch

from onmtlite.checkpoint.format import data_shape
from onmtlite.checkpoint.saver import Saver, SaverOptions
from onmtlite.data.lexicon import Lexicon
from onmtlite.data.loader import BatchOptions, TrainingBatches
from onmtlite.data.opening import OpenedData, open_training_data
from onmtlite.models.initialization import initialize
from onmtlite.models.seq2seq import Seq2Seq
from onmtlite.options import Config, Origin
from onmtlite.runtime.streams import Streams
from onmtlite.training.average import MovingAverage
from onmtlite.training.compilation import compile_parts
from onmtlite.training.duration import Clock, DurationOptions
from onmtlite.training.gradients import Gradients
from onmtlite.training.parallel.process_group import ProcessGroup
from onmtlite.training.parallel.replica import Replica
from onmtlite.training.plan import Plan, options_idle_on
from onmtlite.training.precision import Precision
from onmtlite.training.pretrained import freeze_parts, load_pretrained
from onmtlite.training.report import Reporter
from onmtlite.training.resume import Resume, ResumeOptions, find_resume
from onmtlite.training.side_by_side import SideBySide, choose_streams
from onmtlite.training.state import TrainingState
from onmtlite.training.stopping import History
from onmtlite.training.trainer import Trainer
from onmtlite.training.updater import Updater
from onmtlite.training.validation import Generate, Validator

logger = logging.getLogger(__name__)


def run_training(config: Config, team: ProcessGroup, generate: Generate, plugins: Sequence[str] = ()) -> None:
    resume = find_resume(config, team)
    plan, data = read_plan_and_data(resume.config if resume else config, resume, team, plugins)
    if resume and resume.has_finished(plan):
        return

    model = build_model(plan, data.lexicon, resume).to(team.device)
    if plan.compiles:
        compile_parts(model)
    updater = build_updater(plan, model, team)
    saver = build_saver(plan, data.lexicon, resume, team)
    trainer = build_trainer(plan, data, model, updater, saver, resume, team, generate)

    logger.info("Start training on %s%s", team.device, f", in {team.size} processes" * (team.size > 1))
    trainer.train()


def read_plan_and_data(
    config: Config, resume: Resume | None, team: ProcessGroup, plugins: Sequence[str]
) -> tuple[Plan, OpenedData]:
    data = open_training_data(
        config,
        resume.checkpoint.lexicon if resume else None,
        extends=config.read(ResumeOptions).update_vocab,
        is_weighted=not config.read(DurationOptions).single_pass,
        cache=config.read(SaverOptions).save_model,
        plugins=plugins,
    )
    implied = {"model_type": data.lexicon.data_type}
    if data.is_block:
        implied["log_style"] = "yaml"
        if "valid_batch_size" in config.given:
            implied["valid_batch_type"] = config.read(BatchOptions).batch_type
    config = config.with_values(Origin.DATA, implied)
    if not data_shape(data.lexicon).shares_vocab:
        config = config.without(["share_embeddings"], Origin.PRESET)
    if not data.lexicon.src.is_text:
        # A preset's tokens are words, and not pixels or frames.
        config = config.without(["batch_type", "batch_size"], Origin.PRESET)
    plan = Plan.read(config, resume is not None, team)
    plan.check_against(data, team)
    config.note_unread(options_idle_on(data, team))
    data.report()
    if "preset" in config.given and data.is_block and not data.lexicon.tgt.tokenizer.splitters:
        logger.warning(
            "The presets are tuned for shared subwords, and no transform makes any; see -learn_subwords."
        )
    return plan, data


def build_model(plan: Plan, lexicon: Lexicon, resume: Resume | None) -> Seq2Seq:
    torch.manual_seed(plan.seed)
    model = plan.model.build(data_shape(lexicon))
    if resume:
        resume.load_weights(model, "model.")
    if plan.init:
        initialize(model, plan.init)
    if plan.pretrained:
        load_pretrained(model, lexicon, plan.pretrained)
    freeze_parts(model, plan.frozen)
    plan.model.warn_of_pitfalls()
    logger.info("* number of parameters: %d", sum(weight.numel() for weight in model.parameters()))
    return model


def build_updater(plan: Plan, model: Seq2Seq, team: ProcessGroup) -> Updater:
    is_sharded = plan.sharding.shard_optimizer and team.size > 1
    return Updater(plan.updater, model, model.decoder.output_size, plan.duration.last_step, is_sharded)


def build_saver(plan: Plan, lexicon: Lexicon, resume: Resume | None, team: ProcessGroup) -> Saver:
    saver = Saver(plan.saver, plan.model, lexicon)
    if team.leads:
        saver.prepare(resume.step if resume else 0, resume.checkpoint.path if resume else None)
    return saver


def build_trainer(
    plan: Plan,
    data: OpenedData,
    model: Seq2Seq,
    updater: Updater,
    saver: Saver,
    resume: Resume | None,
    team: ProcessGroup,
    generate: Generate,
) -> Trainer:
    precision = Precision(plan.precision, team.device)
    state = TrainingState(
        step=resume.step if resume else 0,
        model=model,
        objective=plan.objective.build(model, plan.model.options.lambda_ctc),
        updater=updater,
        scaler=precision.scaler,
        average=MovingAverage(plan.average, model),
        batches=TrainingBatches(data.train, plan.batches, plan.seed),
        history=History(plan.stopping, []),
        clock=Clock(plan.duration.train_minutes),
        options=plan.lasting_options() | data.lasting,
        given=(resume.checkpoint.training.get("given", {}) if resume else {}) | plan.given,
    )
    if not team.leads:
        torch.manual_seed(plan.seed + team.rank + state.step * team.size)  # its own dropout masks
    if resume:
        resume.restore(state, team, saver)
    replica = Replica(state.objective, team, plan.gradients.sync_batchnorm)
    streams = Streams(choose_streams(plan.streams, state.objective, data.lexicon, team, plan.compiles))
    side_by_side = SideBySide(streams, state.objective, precision)
    gradients = Gradients(plan.gradients, replica, precision, team, side_by_side)
    validator = Validator(plan.validation, plan.bleu, data.valid, generate, team) if data.valid else None
    reporter = Reporter(plan.report, state.step, plan.duration.last_step, team)
    return Trainer(plan.duration, plan.stages, state, gradients, validator, saver, reporter, team)
