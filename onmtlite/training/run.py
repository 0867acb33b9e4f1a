"""One training run in one process."""

import logging

import torch

from onmtlite.checkpoint.saver import Saver
from onmtlite.data.lexicon import Lexicon
from onmtlite.data.loader import TrainingBatches
from onmtlite.data.prepared import PreparedData, open_prepared
from onmtlite.errors import UserError
from onmtlite.models.builder import initialize
from onmtlite.models.seq2seq import Seq2Seq
from onmtlite.options import Settings
from onmtlite.training.average import MovingAverage
from onmtlite.training.plan import Plan
from onmtlite.training.report import Reporter
from onmtlite.training.resume import Resume, ResumeOptions
from onmtlite.training.state import TrainingState
from onmtlite.training.stopping import History, StoppingOptions
from onmtlite.training.trainer import Trainer
from onmtlite.training.updater import Updater
from onmtlite.training.validation import Generate, ValidationOptions, Validator

logger = logging.getLogger(__name__)


def run_training(settings: Settings, device: torch.device, generate: Generate) -> None:
    resume = load_checkpoint(settings)
    plan, data = read_plan_and_data(settings, resume)

    model = build_model(plan, data.lexicon, resume).to(device)
    updater = Updater(plan.updater, model, model.decoder.output_size, plan.duration.last_step)
    saver = Saver(
        plan.saver,
        plan.model,
        data.lexicon,
        resume.step if resume else 0,
        resume.checkpoint.path if resume else None,
    )
    trainer = build_trainer(plan, data, model, updater, saver, resume, generate)

    logger.info("Start training on %s", device)
    trainer.train()


def load_checkpoint(settings: Settings) -> Resume | None:
    options = settings.read(ResumeOptions)
    return Resume(options.train_from, options.reset_optim, settings) if options.train_from else None


def read_plan_and_data(settings: Settings, resume: Resume | None) -> tuple[Plan, PreparedData]:
    plan = Plan.read(settings, is_resumed=resume is not None)
    if resume:
        resume.check_steps_remain(plan.duration.last_step)
    data = open_prepared(plan.data, resume.checkpoint.lexicon if resume else None)
    if not data.valid and plan.stopping.early_stopping:
        raise UserError("-early_stopping needs a validation set; give preprocess -valid_src and -valid_tgt.")
    settings.note_unread(
        () if data.valid else [*ValidationOptions.model_fields, *StoppingOptions.model_fields]
    )
    if resume:
        logger.info(
            " * %.1f%% of the source and %.1f%% of the target tokens are unknown to the checkpoint",
            *data.train.unknown_percentages(),
        )
    logger.info(" * src vocab size = %d", len(data.lexicon.src.vocab))
    logger.info(" * tgt vocab size = %d", len(data.lexicon.tgt.vocab))
    logger.info(" * %d training and %d validation pairs", len(data.train), len(data.valid or ()))
    return plan, data


def build_model(plan: Plan, lexicon: Lexicon, resume: Resume | None) -> Seq2Seq:
    torch.manual_seed(plan.seed)
    if resume:
        model = resume.checkpoint.restore_model(plan.model)
    else:
        model = plan.model.build(lexicon.src.vocab, lexicon.tgt.vocab)
    if plan.init:
        initialize(model, plan.init)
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
