"""From translate's options to a loaded model and its job. The command, the API and the server share this."""

import logging
from collections.abc import Collection, Mapping, Sequence

import torch
from pydantic import Field

from onmtlite import registry
from onmtlite.checkpoint.format import Checkpoint
from onmtlite.data.aligned import TextFile
from onmtlite.data.media import MEDIA_OPTIONS
from onmtlite.data.transforms.pretrained import PromptOptions
from onmtlite.data.transforms.reuse import GivenTransformOptions
from onmtlite.errors import UserError
from onmtlite.inference.engine import EngineOptions
from onmtlite.inference.job import DecodingBatchOptions, TranslationJob
from onmtlite.inference.mbr import MbrOptions, read_mbr_search
from onmtlite.inference.phrase_table import read_phrase_table
from onmtlite.inference.scorer import CtcOptions, EnsembleOptions
from onmtlite.inference.translator import LineTranslator
from onmtlite.io.checkpoint_names import find_checkpoint
from onmtlite.options import Config, Options, Origin
from onmtlite.runtime.devices import pick_device
from onmtlite.search.base import SearchOptions

logger = logging.getLogger(__name__)


class OutputOptions(Options):
    """Model and files."""

    report_align: bool = Field(
        False, description="Add ||| and a source-target link `i-j` for each output token."
    )
    replace_unk: bool = Field(False, description="Replace <unk> by the source token most attended to.")


class LoadingOptions(Options):
    """Model and files."""

    phrase_table: str | None = Field(None, description="Or by that token's entry here, as source|||target.")
    gpu: int = Field(-1, ge=-1, description="The index of a GPU; -1 is the CPU.")


# A loaded model can follow other values of these.
JOB_NAMES = {
    name
    for group in (OutputOptions, SearchOptions, MbrOptions, DecodingBatchOptions)
    for name in group.model_fields
}
OPTIONS: tuple[type[Options] | registry.Registry, ...] = (
    OutputOptions,
    LoadingOptions,
    EngineOptions,
    SearchOptions,
    MbrOptions,
    EnsembleOptions,
    CtcOptions,
    DecodingBatchOptions,
    GivenTransformOptions,
    registry.transforms,
    PromptOptions,
    *MEDIA_OPTIONS,
)


def read_job(config: Config, phrases: dict[str, str]) -> TranslationJob:
    output, mbr = config.read(OutputOptions), config.read(MbrOptions).mbr
    engine = config.read(EngineOptions).engine
    return TranslationJob(
        read_mbr_search(config, mbr, engine) if mbr else config.read(SearchOptions),
        config.read(DecodingBatchOptions),
        attention=output.report_align,
        replacements=phrases if output.replace_unk else None,
        mbr=mbr,
    )


def read_device(config: Config) -> torch.device:
    gpu = config.read(LoadingOptions).gpu
    return pick_device(None if gpu < 0 else gpu, "-gpu")


class LoadedModel:
    """Loaded checkpoints, and the job that their settings ask for."""

    def __init__(
        self, models: Sequence[str], config: Config, source_file: TextFile | None = None, callers: int = 1
    ) -> None:
        """So many `callers` may translate at once, without one waiting for another inside the engine."""
        loading = config.read(LoadingOptions)
        if loading.phrase_table and not config.read(OutputOptions).replace_unk:
            raise UserError("-phrase_table needs -replace_unk.")
        encoding = source_file.options.encoding if source_file else None
        self._phrases = read_phrase_table(loading.phrase_table, encoding) if loading.phrase_table else {}
        self.config, self.job = config, read_job(config, self._phrases)
        device = read_device(config)
        self.checkpoints = list(map(find_checkpoint, models))
        if self.checkpoints != list(models):
            logger.info("Translating with %s.", ", ".join(self.checkpoints))
        opened = list(map(Checkpoint.open, self.checkpoints))
        style = opened[0].training.get("options", {}).get("log_style", "classic")
        self.config = config.with_values(Origin.CHECKPOINT, {"log_style": style}, opened[0].path)
        self.lines = LineTranslator.load(opened, device, self.config, self.job, source_file, callers)
        self._check(self.job)
        if self.job.search.beams > self.job.search.beam_size and not self.job.mbr:
            search = self.job.search
            logger.info("Widening the beam from %d to -n_best %d.", search.beam_size, search.n_best)
        if strangers := sorted(
            {*self.job.search.ignore_when_blocking} - {*self.lines.lexicon.tgt.vocab.tokens}
        ):
            logger.warning(
                "-ignore_when_blocking: the target vocabulary has no token %s.", ", ".join(strangers)
            )

    def note_unread(self, idle: Collection[str] = ()) -> None:
        self.config.note_unread([*idle, *(["beam_size"] if self.job.mbr else [])])

    def job_with(self, changes: Mapping[str, object]) -> TranslationJob:
        """The job under other values of some options."""
        if not changes:
            return self.job
        if fixed := [name for name in changes if name not in JOB_NAMES]:
            raise UserError(f"-{fixed[0]} cannot change once the model is loaded.")
        config = Config(changes, self.config.values())
        self._check(job := read_job(config, self._phrases))
        config.note_unread(["beam_size"] if job.mbr else [])
        return job

    @property
    def has_attention(self) -> bool:
        return all(model.decoder.has_attention for model in self.lines.models)

    def require_attention(self, flag: str) -> None:
        for model in self.lines.models:
            model.decoder.require_attention(flag)

    def _check(self, job: TranslationJob) -> None:
        if job.replacements is not None and not self.lines.lexicon.src.is_text:
            raise UserError("-replace_unk needs a text source.")
        uses = {
            "-replace_unk": job.replacements is not None,
            "-report_align": job.attention,
            "-coverage_penalty": job.search.charges_coverage,
        }
        for flag in (flag for flag, is_used in uses.items() if is_used):
            self.require_attention(flag)
        self.lines.engine.check(job.engine_search)
