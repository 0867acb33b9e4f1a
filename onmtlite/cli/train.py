"""`onmtlite train`."""

from typing import Self

from pydantic import Field, model_validator

from onmtlite import registry
from onmtlite.checkpoint.saver import SaverOptions
from onmtlite.data.loader import BatchOptions
from onmtlite.data.media.source import MEDIA, DataTypeOptions, FolderOptions
from onmtlite.devices import pick_device, tune_process
from onmtlite.inference.scorer import greedy_ids
from onmtlite.metrics import BleuOptions
from onmtlite.models.builder import ModelOptions
from onmtlite.models.initialization import InitOptions
from onmtlite.options import Options, Settings
from onmtlite.training.average import AverageOptions
from onmtlite.training.plan import DataOptions, ObjectiveOptions
from onmtlite.training.pretrained import FreezeOptions, PretrainedOptions
from onmtlite.training.report import ReportOptions
from onmtlite.training.resume import ResumeOptions
from onmtlite.training.run import run_training
from onmtlite.training.stopping import StoppingOptions
from onmtlite.training.trainer import DurationOptions, GradientOptions
from onmtlite.training.updater import RateOptions
from onmtlite.training.validation import ValidationOptions


class DeviceOptions(Options):
    """Device."""

    world_size: int = Field(1, gt=0, description="Training processes; only 1 is supported.")
    gpu_ranks: list[int] = Field([], description="Give 0 to train on the first visible GPU; none is the CPU.")

    @model_validator(mode="after")
    def _one_process(self) -> Self:
        if self.world_size > 1 or len(self.gpu_ranks) > 1:
            raise ValueError(
                "onmtlite trains on one device; give -world_size 1, and -accum_count for large batches"
            )
        if self.gpu_ranks not in ([], [0]):
            raise ValueError(
                "-gpu_ranks numbers processes, not cards, so a single one is 0; "
                "choose the card with CUDA_VISIBLE_DEVICES"
            )
        return self


OPTIONS = (
    DataOptions,
    DeviceOptions,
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
    BatchOptions,
    RateOptions,
    registry.optimizers,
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
    device = pick_device(0 if settings.read(DeviceOptions).gpu_ranks else None, "-gpu_ranks")
    tune_process()
    run_training(settings, device, generate=greedy_ids)
