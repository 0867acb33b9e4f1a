"""Every option of a training run, read and checked before any work starts."""

import json
import logging
import secrets
from dataclasses import dataclass
from typing import Self

from pydantic import Field

from onmtlite.checkpoint.saver import SaverOptions
from onmtlite.data.loader import BatchOptions
from onmtlite.data.opening import OpenedData
from onmtlite.errors import UserError
from onmtlite.io.container import Header
from onmtlite.io.storage import redacted
from onmtlite.models.builder import ModelSpec
from onmtlite.models.initialization import InitOptions
from onmtlite.options import Config, Options
from onmtlite.registry import Choice, objectives
from onmtlite.runtime.graphs import GraphOptions, has_graphs
from onmtlite.scoring.tokenizers import BleuOptions
from onmtlite.training.average import AverageOptions
from onmtlite.training.compilation import CompileOptions
from onmtlite.training.duration import DurationOptions
from onmtlite.training.gradients import GradientOptions
from onmtlite.training.parallel.process_group import ProcessGroup
from onmtlite.training.report import ReportOptions
from onmtlite.training.stages import StageOptions
from onmtlite.training.step import PrecisionOptions, StreamOptions
from onmtlite.training.updater import ShardingOptions, UpdaterSpec
from onmtlite.training.validation import StoppingOptions, ValidationOptions
from onmtlite.training.weights import FreezeOptions, WordVectorOptions

logger = logging.getLogger(__name__)


class SeedOptions(Options):
    """Data."""

    seed: int = Field(
        -1, ge=-1, lt=2**62, description="Seed of the weights, order and dropout; -1 draws one."
    )


class ObjectiveOptions(Options):
    """Objective."""

    objective: str = Field("teacher_forcing", description="What training minimises.")


@dataclass(frozen=True)
class TrainingSpec:
    seed: int
    model: ModelSpec
    init: InitOptions | None  # none when the weights come from a checkpoint
    word_vectors: WordVectorOptions | None  # likewise
    frozen: FreezeOptions
    objective_name: ObjectiveOptions
    objective: Choice
    updater: UpdaterSpec
    sharding: ShardingOptions
    precision: PrecisionOptions
    compiles: bool
    uses_graphs: bool
    streams: StreamOptions
    batches: BatchOptions
    duration: DurationOptions
    gradients: GradientOptions
    stages: StageOptions
    average: AverageOptions
    validation: ValidationOptions
    bleu: BleuOptions
    stopping: StoppingOptions
    saver: SaverOptions
    report: ReportOptions
    given: Header  # the options as the user gave them

    @classmethod
    def read(cls, config: Config, is_resumed: bool, group: ProcessGroup) -> Self:
        seed, validation = config.read(SeedOptions).seed, config.read(ValidationOptions)
        objective = config.read(ObjectiveOptions)
        spec = cls(
            seed=group.gather(secrets.randbelow(2**31) if seed < 0 else seed)[0],
            model=ModelSpec.read(config),
            init=None if is_resumed else config.read(InitOptions),
            word_vectors=None if is_resumed else config.read(WordVectorOptions),
            frozen=config.read(FreezeOptions),
            objective_name=objective,
            objective=objectives.choose(objective.objective, config),
            updater=UpdaterSpec.read(config),
            sharding=config.read(ShardingOptions),
            precision=config.read(PrecisionOptions),
            compiles=config.read(CompileOptions).compile,
            uses_graphs=has_graphs(group.device) and config.read(GraphOptions).cuda_graphs,
            streams=config.read(StreamOptions),
            batches=config.read(BatchOptions),
            duration=config.read(DurationOptions),
            gradients=config.read(GradientOptions),
            stages=config.read(StageOptions),
            average=config.read(AverageOptions),
            validation=validation,
            bleu=config.read(BleuOptions) if "BLEU" in validation.valid_metrics else BleuOptions(),
            stopping=config.read(StoppingOptions),
            saver=config.read(SaverOptions),
            report=config.read(ReportOptions),
            given=json.loads(json.dumps(redacted(config.given), default=str)),
        )
        for name in spec.stopping.early_stopping_criteria:
            if name not in ("ppl", "accuracy", *validation.valid_metrics):
                raise UserError(f"-early_stopping_criteria {name} needs -valid_metrics {name}.")
        if spec.updater.schedule.component.needs_end and not (
            spec.duration.last_step or spec.duration.train_minutes
        ):
            raise UserError(
                f"-decay_method {spec.updater.options.decay_method} ends at -train_steps or -train_minutes, "
                "so give one of them and not -single_pass."
            )
        return spec

    def check_against(self, data: OpenedData, group: ProcessGroup) -> None:
        own = data.train.size, self.model.values(), self.updater.values(), self.lasting_options()
        if others := [rank for rank, theirs in enumerate(group.gather(own)) if theirs != own]:
            raise UserError(
                f"Rank {others[0]} has other data or options; give every machine the same command."
            )
        model_type, data_type = self.model.options.model_type, data.lexicon.src.model_type
        if model_type != data_type:
            raise UserError(f"-model_type is {model_type}, but the data is {data_type}.")
        if getattr(self.objective.options, "lambda_align", 0) and not data.train.has_links:
            raise UserError(
                "-lambda_align needs alignments; give preprocess -train_align, or each corpus path_align and "
                "no transform that moves tokens."
            )
        subword_models = {side.tokenizer.sentencepiece for side in data.lexicon.sides.values()}
        if self.model.generator.component.copies and len(subword_models) > 1:
            logger.warning(
                "The sides are split differently, so few tokens can be copied; preprocess with -share_vocab."
            )
        if self.stopping.early_stopping and not data.valid:
            raise UserError(
                "-early_stopping needs validation; give preprocess -valid_src and -valid_tgt, "
                "or name a corpus valid."
            )

    def lasting_options(self) -> Header:
        """What a resumed run keeps unless it is told otherwise, besides the model and optimizer."""
        groups = (
            self.batches,
            self.gradients,
            self.stages,
            self.average,
            self.validation,
            self.bleu,
            self.stopping,
            self.frozen,
            self.precision,
            self.objective_name,
            self.objective.options,
        )
        values = {name: value for group in groups for name, value in group.model_dump().items()}
        return (
            values
            | self.duration.model_dump()
            | {"train_steps": self.duration.last_step, "log_style": self.report.log_style}
        )


def options_idle_on(data: OpenedData, group: ProcessGroup) -> set[str]:
    idle = set() if data.valid else {*ValidationOptions.model_fields, *StoppingOptions.model_fields}
    idle |= data.idle
    if group.size == 1:
        idle |= {"shard_optimizer", "sync_batchnorm"}
    if not data.lexicon.src.has_batchnorm:
        idle.add("sync_batchnorm")
    if not data.lexicon.src.has_timestamps:
        idle.add("timestamp_share")
    return idle if data.lexicon.has_features else idle | {"feat_merge", "feat_vec_size", "feat_vec_exponent"}
