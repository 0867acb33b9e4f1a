"""From options to a trained checkpoint."""

import os
import signal
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from threading import Lock, RLock
from typing import Any

import torch
from tqdm import tqdm

from onmtlite import registry
from onmtlite.api.arguments import CommonOptions
from onmtlite.api.calls import PathLike, config_of, our_errors
from onmtlite.api.speech import with_language
from onmtlite.api.training_config import with_checkpoint, with_data, with_preset
from onmtlite.checkpoint.saver import SaverOptions
from onmtlite.data import opening
from onmtlite.data.loader import BatchOptions
from onmtlite.errors import Stopped
from onmtlite.inference.scorer import greedy_ids
from onmtlite.io.locks import locked
from onmtlite.models.builder import ModelOptions
from onmtlite.models.initialization import InitOptions
from onmtlite.options import Config
from onmtlite.options.presets import PresetOptions
from onmtlite.registry import load_plugins
from onmtlite.runtime.devices import tune_process
from onmtlite.runtime.graphs import GraphOptions
from onmtlite.scoring.tokenizers import BleuOptions
from onmtlite.training.average import AverageOptions
from onmtlite.training.compilation import CompileOptions
from onmtlite.training.duration import DurationOptions
from onmtlite.training.gradients import GradientOptions
from onmtlite.training.parallel.launch import DeviceOptions, launch
from onmtlite.training.parallel.process_group import ProcessGroup
from onmtlite.training.report import ReportOptions
from onmtlite.training.resume import ResumeOptions, find_resume
from onmtlite.training.run import run_training
from onmtlite.training.spec import ObjectiveOptions, SeedOptions, TrainingSpec, options_idle_on
from onmtlite.training.stages import StageOptions
from onmtlite.training.step import PrecisionOptions, StreamOptions
from onmtlite.training.updater import RateOptions, ShardingOptions
from onmtlite.training.validation import StoppingOptions, ValidationOptions
from onmtlite.training.weights import FreezeOptions, WordVectorOptions

OPTIONS = (
    PresetOptions,
    SeedOptions,
    *opening.OPTIONS,
    DeviceOptions,
    PrecisionOptions,
    CompileOptions,
    GraphOptions,
    StreamOptions,
    ModelOptions,
    registry.embeddings,
    registry.encoders,
    registry.decoders,
    registry.generators,
    registry.front_ends,
    InitOptions,
    WordVectorOptions,
    FreezeOptions,
    ObjectiveOptions,
    registry.objectives,
    DurationOptions,
    GradientOptions,
    StageOptions,
    BatchOptions,
    RateOptions,
    registry.optimizers,
    ShardingOptions,
    registry.schedules,
    AverageOptions,
    ValidationOptions,
    StoppingOptions,
    BleuOptions,
    SaverOptions,
    ResumeOptions,
    ReportOptions,
)


_one_run = Lock()  # runs in one process would draw each other's random numbers

# Entered by each process of a run. It is told whether the run started that process, and must be picklable.
SetUp = Callable[[Config, ProcessGroup, bool], AbstractContextManager[object]]


def train(config: PathLike | None = None, **options: Any) -> str:
    """As `onmtlite train`, with a keyword for each flag. Returns the path of the checkpoint to use.

    That is the last one, or with `end_on_best` the best. It is empty if the options say to save nothing.
    On Ctrl-C or SIGTERM, it saves and then raises `KeyboardInterrupt` or `Stopped`.
    """
    with our_errors():
        resolved = config_of("train", {"config": config, **options})
        try:
            with (
                _one_run,
                torch.random.fork_rng(devices=[]),
                torch.inference_mode(False),
                torch.enable_grad(),
            ):
                has_trained = run(resolved)
        except Stopped as stop:
            if stop.args[0] == signal.SIGINT:
                raise KeyboardInterrupt from None
            raise
        return resolved.read(SaverOptions).result() if has_trained else ""


def resolve(config: Config) -> Config:
    """With what the checkpoint sets. A run itself then adds the few values that follow from its data."""
    config, alone = (
        with_preset(config),
        ProcessGroup(torch.device("cuda" if config.given.get("gpu_ranks") else "cpu")),
    )
    return with_checkpoint(config, find_resume(config, alone), alone.device)


def run(config: Config, set_up: SetUp | None = None) -> bool:
    """False if only samples were written."""
    if opening.write_samples(config := with_preset(config)):
        return False
    devices, saver = config.read(DeviceOptions), config.read(SaverOptions)
    writes = devices.starts_rank_0 and saver.keep_checkpoint
    with locked(saver.save_model, "-save_model") if writes else nullcontext():
        launch(devices, partial(_train_in_process, config, set_up, os.getpid()))
    return True


def _train_in_process(
    config: Config,
    set_up: SetUp | None,
    launcher: int,
    group: ProcessGroup,
    meet_others: Callable[[], None],
) -> None:
    """What each process does. A spawned one starts without the launcher's plug-ins."""
    is_spawned, plugins = os.getpid() != launcher, config.read(CommonOptions).plugins
    with set_up(config, group, is_spawned) if set_up else nullcontext():
        if is_spawned:
            tqdm.set_lock(RLock())  # its own is a semaphore, which a killed worker would leave behind
            load_plugins(plugins)
            tune_process()
        meet_others()
        _train(config, group, plugins)


def _train(config: Config, group: ProcessGroup, plugins: list[str]) -> None:
    resume = find_resume(config, group)
    config = with_checkpoint(config, resume, group.device)
    config = with_language(config, resume.checkpoint, group.device) if resume else config
    data = opening.open_training_data(
        config,
        resume.checkpoint.lexicon if resume else None,
        extends=config.read(ResumeOptions).update_vocab,
        is_weighted=not config.read(DurationOptions).single_pass,
        cache=config.read(SaverOptions).save_model,
        plugins=plugins,
    )
    config = with_data(config, data, group)
    spec = TrainingSpec.read(config, resume is not None, group)
    spec.check_against(data, group)
    config.note_unread(options_idle_on(data, group))
    data.report()
    if not (resume and resume.has_finished(spec)):
        run_training(spec, data, resume, group, partial(greedy_ids, forced_start=data.lexicon.forced_start))
