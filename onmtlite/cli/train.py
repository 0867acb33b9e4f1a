"""`onmtlite train`."""

import logging
import multiprocessing
from collections import deque
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial

from pydantic import Field

from onmtlite import registry
from onmtlite.checkpoint.saver import SaverOptions
from onmtlite.cli.command import CommonOptions
from onmtlite.cli.logs import LogOptions, Logs
from onmtlite.data.corpora.mixture import LoaderOptions
from onmtlite.data.corpora.opening import read_pipelines
from onmtlite.data.corpora.pipeline import PipelineOptions
from onmtlite.data.corpora.sampling import SampleFolderOptions, dumped, first_chunks
from onmtlite.data.corpora.vocabularies import VocabFileOptions, VocabSizeOptions
from onmtlite.data.loader import BatchOptions
from onmtlite.data.media.source import MEDIA, DataTypeOptions, FolderOptions
from onmtlite.data.prepared_pools import WeightOptions
from onmtlite.devices import tune_process
from onmtlite.inference.scorer import greedy_ids
from onmtlite.metrics import BleuOptions
from onmtlite.models.builder import ModelOptions
from onmtlite.models.initialization import InitOptions
from onmtlite.options import Settings
from onmtlite.options.corpora import are_corpora
from onmtlite.options.presets import PresetOptions
from onmtlite.registry import load_plugins
from onmtlite.training.average import AverageOptions
from onmtlite.training.compilation import CompileOptions
from onmtlite.training.duration import DurationOptions
from onmtlite.training.gradients import GradientOptions
from onmtlite.training.parallel.launch import DeviceOptions, launch
from onmtlite.training.parallel.team import Team
from onmtlite.training.plan import DataOptions, ObjectiveOptions
from onmtlite.training.precision import PrecisionOptions
from onmtlite.training.pretrained import FreezeOptions, PretrainedOptions
from onmtlite.training.report import ReportOptions
from onmtlite.training.resume import ResumeOptions
from onmtlite.training.run import run_training
from onmtlite.training.side_by_side import StreamOptions
from onmtlite.training.stages import StageOptions
from onmtlite.training.stopping import StoppingOptions
from onmtlite.training.updater import RateOptions, ShardingOptions
from onmtlite.training.validation import ValidationOptions


class DumpOptions(SampleFolderOptions):
    """Corpora (with a `data:` block)."""

    n_sample: int = Field(
        0, ge=-1, description="Write this many transformed lines of each corpus, and do not train; -1 is all."
    )


OPTIONS = (
    PresetOptions,
    DataOptions,
    WeightOptions,
    PipelineOptions,
    LoaderOptions,
    DumpOptions,
    VocabFileOptions,
    VocabSizeOptions,
    registry.transforms,
    DeviceOptions,
    PrecisionOptions,
    CompileOptions,
    StreamOptions,
    ModelOptions,
    registry.embeddings,
    registry.encoders,
    registry.decoders,
    registry.generators,
    registry.front_ends,
    InitOptions,
    PretrainedOptions,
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
    DataTypeOptions,
    FolderOptions,
    *MEDIA.values(),
)


def run(settings: Settings) -> None:
    options = settings.read(DataOptions)
    if are_corpora(options.data) and (dump := settings.read(DumpOptions)).n_sample:
        chunks = first_chunks(read_pipelines(options.data, settings), dump.n_sample, options.seed + 1)
        deque(dumped(chunks, dump.folder), maxlen=0)
        logging.getLogger(__name__).warning(
            "Nothing was trained, as -n_sample is set; give -n_sample 0 to train."
        )
        return
    launch(settings.read(DeviceOptions), partial(_train_in_process, settings))


def _train_in_process(settings: Settings, team: Team, meet_others: Callable[[], None]) -> None:
    """What each process does. A spawned one starts without the parent's plug-ins and log."""
    with ExitStack() as stack:
        if multiprocessing.parent_process():
            stack.enter_context(Logs()).configure(settings.read(LogOptions))
            load_plugins(settings.read(CommonOptions).plugins)
        tune_process()
        meet_others()
        if not team.leads:
            logging.getLogger("onmtlite").setLevel(logging.ERROR)  # rank 0 says the rest
        run_training(settings, team, greedy_ids, settings.read(CommonOptions).plugins)
