"""Putting a training run together, in each of its processes."""

import logging
from collections.abc import Mapping
from contextlib import nullcontext
from os.path import basename

import torch
from torch import Tensor

from onmtlite.checkpoint.format import data_shape, without_random_init
from onmtlite.checkpoint.saver import Saver
from onmtlite.data.lexicon import Lexicon
from onmtlite.data.loader import BatchLoader, TrainingBatches
from onmtlite.data.opening import OpenedData
from onmtlite.errors import UserError
from onmtlite.models.initialization import initialize
from onmtlite.models.seq2seq import Seq2Seq
from onmtlite.runtime.streams import Streams
from onmtlite.training.average import MovingAverage
from onmtlite.training.compilation import compile_parts
from onmtlite.training.duration import Clock
from onmtlite.training.gradients import GradientAccumulator
from onmtlite.training.loop import TrainingLoop
from onmtlite.training.parallel.gradient_sync import GradientSync
from onmtlite.training.parallel.process_group import ProcessGroup
from onmtlite.training.report import Reporter
from onmtlite.training.resume import Resume
from onmtlite.training.spec import TrainingSpec
from onmtlite.training.state import TrainingState
from onmtlite.training.step import TrainStep, choose_dtype, choose_streams
from onmtlite.training.updater import Updater
from onmtlite.training.validation import Generate, History, ValidationSchedule, Validator
from onmtlite.training.weights import freeze_parts, load_word_vectors, unfreeze_rows

logger = logging.getLogger(__name__)


def run_training(
    spec: TrainingSpec, data: OpenedData, resume: Resume | None, group: ProcessGroup, generate: Generate
) -> None:
    model = _build_model(spec, data.lexicon, resume).to(group.device)
    added = resume.added_tokens(data.lexicon) if resume and spec.model.options.has_adapters else {}
    rows = unfreeze_rows(model, data.lexicon, added)
    _log_size(model, rows)
    if spec.compiles:
        compile_parts(model)
    saver = Saver(spec.saver, spec.model, data.lexicon)
    if group.leads:
        saver.prepare(resume.step if resume else 0, resume.checkpoint.path if resume else None)

    objective = spec.objective.build(model, spec.model.options.lambda_ctc)
    dtype = choose_dtype(spec.precision, group.device)
    streams = Streams(choose_streams(spec.streams, objective, data.lexicon, group, spec.compiles))
    step = TrainStep(objective, dtype, group.device, streams, spec.uses_graphs)
    batches = TrainingBatches(data.train, spec.batches, spec.seed)
    is_sharded = spec.sharding.shard_optimizer and group.size > 1
    state = TrainingState(
        step=resume.step if resume else 0,
        model=model,
        objective=objective,
        updater=Updater(
            spec.updater, model, model.decoder.output_size, spec.duration.last_step, is_sharded, rows
        ),
        scaler=step.scaler,
        average=MovingAverage(spec.average, model),
        order=batches.describe(),
        history=History(spec.stopping, []),
        clock=Clock(spec.duration.train_minutes),
        options=spec.lasting_options() | data.lasting,
        given=spec.given,
        added_tokens=added,
        data_sizes={"train": len(data.train), "valid": len(data.valid or ())},
    )
    if not group.leads:
        torch.manual_seed(spec.seed + group.rank + state.step * group.size)  # its own dropout masks
    if resume:
        resume.restore(state, batches, data.lexicon, group, saver)
    if group.leads:  # OpenNMT's commands, which name no preset, keep giving OpenNMT's outputs
        was_on = resume is not None and resume.checkpoint.traits.get("by_default")
        preset = state.given.get("preset")
        state.traits = data.traits(bool(preset or state.pretrained or was_on), caps_length=preset == "auto")
    logger.info("Optimizer: %s.", state.updater.describe(state.step + 1, state.clock.spent))
    if resume:
        resume.warn_of_pitfalls(state)

    loader = BatchLoader(step.prepare, group.device, streams.count)
    sync = GradientSync([model, *objective.own_modules()], group, spec.gradients.sync_batchnorm)
    gradients = GradientAccumulator(spec.gradients, step, loader, sync, group)
    validator = None
    if data.valid:
        schedule = ValidationSchedule(spec.validation, spec.duration.last_step, state.step, state.clock)
        validator = Validator(spec.validation, spec.bleu, schedule, data.valid, step, loader, generate, group)
    reporter = Reporter(
        spec.report, state.step, spec.duration.last_step, group, basename(spec.saver.save_model)
    )

    logger.info("Start training on %s%s", group.device, f", in {group.size} processes" * (group.size > 1))
    TrainingLoop(spec, state, batches, loader, gradients, validator, saver, reporter, group).run()


def _build_model(spec: TrainingSpec, lexicon: Lexicon, resume: Resume | None) -> Seq2Seq:
    torch.manual_seed(spec.seed)
    with without_random_init() if resume else nullcontext():
        model = spec.model.build(data_shape(lexicon))
    if resume:
        resume.load_weights(model, lexicon)
    if spec.init:
        initialize(model, spec.init)
    if spec.word_vectors:
        load_word_vectors(model, lexicon, spec.word_vectors)
    freeze_parts(model, spec.frozen)
    spec.model.warn_of_pitfalls()
    return model


def _log_size(model: Seq2Seq, rows: Mapping[str, Tensor]) -> None:
    weights = dict(model.named_parameters())
    total = sum(weight.numel() for weight in weights.values())
    trained = sum(own[rows.get(name, ...)].numel() for name, own in weights.items() if own.requires_grad)
    logger.info("* number of parameters: %d", total)
    if not trained:
        raise UserError("Every weight is frozen, so there is nothing to train.")
    if trained < total:
        logger.info("* of which are trained: %d", trained)
