"""One training run in one process."""

import logging

import torch

from onmtlite.checkpoint.format import data_shape
from onmtlite.checkpoint.saver import Saver
from onmtlite.data.lexicon import Lexicon
from onmtlite.data.loader import TrainingBatches
from onmtlite.data.prepared import PreparedData, open_prepared
from onmtlite.data.shards import SIDES
from onmtlite.models.initialization import initialize
from onmtlite.models.seq2seq import Seq2Seq
from onmtlite.options import Settings
from onmtlite.training.average import MovingAverage
from onmtlite.training.plan import DataOptions, Plan, options_idle_on
from onmtlite.training.pretrained import freeze_parts, load_pretrained
from onmtlite.training.report import Reporter
from onmtlite.training.resume import Resume, ResumeOptions
from onmtlite.training.state import TrainingState
from onmtlite.training.stopping import History
from onmtlite.training.trainer import Trainer
from onmtlite.training.updater import Updater
from onmtlite.training.validation import Generate, Validator

logger = logging.getLogger(__name__)


def run_training(settings: Settings, device: torch.device, generate: Generate) -> None:
    resume = load_checkpoint(settings)
    plan, data = read_plan_and_data(settings, resume)

    model = build_model(plan, data.lexicon, resume).to(device)
    updater = Updater(plan.updater, model, model.decoder.output_size, plan.duration.last_step)
    saver = Saver(plan.saver, plan.model, data.lexicon, resume.origin if resume else None)
    trainer = build_trainer(plan, data, model, updater, saver, resume, generate)

    logger.info("Start training on %s", device)
    trainer.train()


def load_checkpoint(settings: Settings) -> Resume | None:
    options = settings.read(ResumeOptions)
    return Resume(options.train_from, options.reset_optim, settings) if options.train_from else None


def read_plan_and_data(settings: Settings, resume: Resume | None) -> tuple[Plan, PreparedData]:
    trained = resume.checkpoint.lexicon if resume else None
    data = open_prepared(settings.read(DataOptions).data, trained, settings)
    settings.inherit({"model_type": data.lexicon.data_type})
    plan = Plan.read(settings, is_resumed=resume is not None)
    plan.check_against(data)
    settings.note_unread(options_idle_on(data))
    data.lexicon.log_sizes()
    logger.info(" * %d training and %d validation pairs", len(data.train), len(data.valid or ()))
    if resume:
        resume.check_steps_remain(plan.duration.last_step)
        for side in SIDES if data.lexicon.data_type == "text" else ["tgt"]:
            unknown = data.train.unknown_percentage(side)
            logger.info(" * %.1f%% of the %s tokens are unknown to the checkpoint", unknown, side)
    return plan, data


def build_model(plan: Plan, lexicon: Lexicon, resume: Resume | None) -> Seq2Seq:
    torch.manual_seed(plan.seed)
    model = resume.checkpoint.restore_model(plan.model) if resume else plan.model.build(data_shape(lexicon))
    if plan.init:
        initialize(model, plan.init)
    if plan.pretrained:
        load_pretrained(model, lexicon, plan.pretrained)
    freeze_parts(model, plan.frozen)
    plan.model.warn_of_pitfalls()
    logger.info("* number of parameters: %d", sum(weight.numel() for weight in model.parameters()))
    return model


def build_trainer(
    plan: Plan,
    data: PreparedData,
    model: Seq2Seq,
    updater: Updater,
    saver: Saver,
    resume: Resume | None,
    generate: Generate,
) -> Trainer:
    device = next(model.parameters()).device
    state = TrainingState(
        step=resume.step if resume else 0,
        model=model,
        objective=plan.objective.build(model, plan.model.options.lambda_ctc),
        updater=updater,
        average=MovingAverage(plan.average, model),
        batches=TrainingBatches(data.train, plan.batches, plan.seed, device),
        history=History(plan.stopping, []),
        options=plan.lasting_options(),
    )
    if resume:
        resume.restore(state)
    validator = Validator(plan.validation, plan.bleu, data.valid, generate, device) if data.valid else None
    reporter = Reporter(plan.report, state.step, plan.duration.last_step)
    return Trainer(plan.duration, plan.gradients, state, validator, saver, reporter)
