"""Every option of a training run, read and checked before any work starts."""

import secrets
from dataclasses import dataclass
from typing import Self

from pydantic import Field

from onmtlite.checkpoint.saver import SaverOptions
from onmtlite.container import Header
from onmtlite.data.loader import BatchOptions
from onmtlite.errors import UserError
from onmtlite.metrics import BleuOptions
from onmtlite.models.builder import InitOptions, ModelSpec
from onmtlite.options import Options, Settings
from onmtlite.training.average import AverageOptions
from onmtlite.training.report import ReportOptions
from onmtlite.training.stopping import StoppingOptions
from onmtlite.training.trainer import DurationOptions, GradientOptions
from onmtlite.training.updater import UpdaterSpec
from onmtlite.training.validation import ValidationOptions


class DataOptions(Options):
    """Data."""

    data: str = Field(description="The prefix that preprocess had as -save_data.")
    seed: int = Field(
        -1, ge=-1, lt=2**63, description="Seed of the weights, order and dropout; -1 draws one."
    )


@dataclass(frozen=True)
class Plan:
    data: str
    seed: int
    model: ModelSpec
    init: InitOptions | None  # none when the weights come from a checkpoint
    updater: UpdaterSpec
    batches: BatchOptions
    duration: DurationOptions
    gradients: GradientOptions
    average: AverageOptions
    validation: ValidationOptions
    bleu: BleuOptions
    stopping: StoppingOptions
    saver: SaverOptions
    report: ReportOptions

    @classmethod
    def read(cls, settings: Settings, is_resumed: bool) -> Self:
        data, validation = settings.read(DataOptions), settings.read(ValidationOptions)
        plan = cls(
            data=data.data,
            seed=secrets.randbelow(2**31) if data.seed < 0 else data.seed,
            model=ModelSpec.read(settings),
            init=None if is_resumed else settings.read(InitOptions),
            updater=UpdaterSpec.read(settings),
            batches=settings.read(BatchOptions),
            duration=settings.read(DurationOptions),
            gradients=settings.read(GradientOptions),
            average=settings.read(AverageOptions),
            validation=validation,
            bleu=settings.read(BleuOptions) if "BLEU" in validation.valid_metrics else BleuOptions(),
            stopping=settings.read(StoppingOptions),
            saver=settings.read(SaverOptions),
            report=settings.read(ReportOptions),
        )
        for name in plan.stopping.early_stopping_criteria:
            if name not in ("ppl", "accuracy", *validation.valid_metrics):
                raise UserError(f"-early_stopping_criteria {name} needs -valid_metrics {name}.")
        return plan

    def lasting_options(self) -> Header:
        """What a resumed run keeps unless it is told otherwise, besides the model and optimiser."""
        groups = (self.batches, self.gradients, self.average, self.validation, self.bleu, self.stopping)
        values = {name: value for group in groups for name, value in group.model_dump().items()}
        return values | {"train_steps": self.duration.last_step}
