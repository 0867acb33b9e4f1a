"""From translate's options to a loaded model and its job. The command, the API and the server share this."""

import logging
import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
from pydantic import Field

from onmtlite import registry
from onmtlite.checkpoint.format import Checkpoint
from onmtlite.data.aligned import TextFile
from onmtlite.data.media import MEDIA_OPTIONS
from onmtlite.data.transforms.pretrained import PromptOptions
from onmtlite.data.transforms.reuse import GivenTransformOptions, for_translating
from onmtlite.documents.glossary import Glossary, read_glossary
from onmtlite.errors import UserError
from onmtlite.inference.engine import EngineOptions
from onmtlite.inference.job import DecodingBatchOptions, SegmentOptions, TranslationJob
from onmtlite.inference.loading import load_translator
from onmtlite.inference.mbr import MbrOptions, read_mbr_search
from onmtlite.inference.scorer import CtcOptions, EnsembleOptions
from onmtlite.inference.segments import SegmentTranslator, traits_of
from onmtlite.inference.sentences import read_phrase_table
from onmtlite.inference.transcriber import Transcriber
from onmtlite.inference.whisper_engines import SilenceOptions
from onmtlite.io.checkpoint_names import find_checkpoint
from onmtlite.options import Config, Options, Origin
from onmtlite.runtime.devices import pick_device
from onmtlite.runtime.graphs import GraphOptions
from onmtlite.search.base import SearchOptions
from onmtlite.search.huggingface import search_defaults, unsupported_settings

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
    glossary: str | None = Field(
        None, description="Terms and the translations that they must get, as a TSV, CSV or TBX file."
    )
    glossary_langs: list[str] = Field(
        [], description="Its source and target language, or column, if the first two are not meant."
    )
    gpu: int = Field(-1, ge=-1, description="The index of a GPU; -1 is the CPU.")


# A loaded model can follow other values of these.
JOB_NAMES = {
    name
    for group in (OutputOptions, SearchOptions, MbrOptions, DecodingBatchOptions, SegmentOptions)
    for name in group.model_fields
}
OPTIONS: tuple[type[Options] | registry.Registry, ...] = (
    OutputOptions,
    LoadingOptions,
    SegmentOptions,
    EngineOptions,
    GraphOptions,
    SearchOptions,
    MbrOptions,
    EnsembleOptions,
    CtcOptions,
    DecodingBatchOptions,
    GivenTransformOptions,
    registry.transforms,
    PromptOptions,
    *MEDIA_OPTIONS,
    SilenceOptions,
)


def read_job(config: Config, phrases: dict[str, str], glossary: Glossary | None = None) -> TranslationJob:
    output, mbr = config.read(OutputOptions), config.read(MbrOptions).mbr
    engine = config.read(EngineOptions).engine
    return TranslationJob(
        read_mbr_search(config, mbr, engine) if mbr else config.read(SearchOptions),
        config.read(DecodingBatchOptions),
        config.read(SegmentOptions),
        glossary,
        attention=output.report_align,
        replacements=phrases if output.replace_unk else None,
        mbr=mbr,
    )


def read_device(config: Config) -> torch.device:
    gpu = config.read(LoadingOptions).gpu
    return pick_device(None if gpu < 0 else gpu, "-gpu")


def resolve(config: Config, checkpoint: Checkpoint) -> Config:
    """With the options that the checkpoint sets."""
    return _with_stored(config, _stored_options(checkpoint), checkpoint.path)


def _stored_options(checkpoint: Checkpoint) -> dict[str, Any]:
    trained_with = checkpoint.training.get("options", {})
    stored: dict[str, Any] = dict(checkpoint.lexicon.prompt)
    if "log_style" in trained_with:
        stored["log_style"] = trained_with["log_style"]
    if ratio := checkpoint.traits.get("max_length_ratio"):
        stored["max_length_ratio"] = ratio
    if checkpoint.pretrained:
        stored |= search_defaults(checkpoint.pretrained["generation"], is_fine_tuned=checkpoint.step > 0)
    return stored


def _with_stored(config: Config, stored: Mapping[str, Any], path: str) -> Config:
    """Those that the config neither sets nor rules out."""
    asked = config.values()
    kept = {name: value for name, value in stored.items() if name not in asked}
    if asked.get("length_penalty", "avg") != "avg":
        kept.pop("alpha", None)
    if kept.get("min_length", 0) > asked.get("max_length", math.inf):
        del kept["min_length"]
    return config.with_values(Origin.CHECKPOINT, kept, path)


class LoadedModel:
    """Loaded checkpoints, and the job that the options ask for."""

    def __init__(
        self, models: Sequence[str], config: Config, source_file: TextFile | None = None, callers: int = 1
    ) -> None:
        """So many `callers` may translate at once, without one waiting for another inside the engine."""
        self._phrases = _read_phrases(config, source_file)
        self._glossary = _read_glossary(config)
        device = read_device(config)
        self.checkpoints = list(map(find_checkpoint, models))
        if self.checkpoints != list(models):
            logger.info("Translating with %s.", ", ".join(self.checkpoints))
        opened = list(map(Checkpoint.open, self.checkpoints))
        self._asked, self._stored = config.values(), _stored_options(opened[0])
        self.config = config = _with_stored(config, self._stored, self.checkpoints[0])
        job = read_job(config, self._phrases, self._glossary)
        lexicon = for_translating(opened[0].lexicon.located(config), config, source_file)
        self.lines = load_translator(opened, lexicon, device, config, job, callers)
        is_untouched = bool(opened[0].pretrained) and not opened[0].step
        self.segments = SegmentTranslator(self.lines, traits_of(opened[0], lexicon), is_untouched)
        self.job = self._checked(job, config)
        self._describe_search(opened[0])

    def note_unread(self, idle: Collection[str] = ()) -> None:
        self.config.note_unread([*idle, *self._idle_options(self.job)])

    def job_with(self, changes: Mapping[str, object]) -> TranslationJob:
        """The job under other values of some options."""
        if not changes:
            return self.job
        if fixed := [name for name in changes if name not in JOB_NAMES]:
            raise UserError(f"-{fixed[0]} cannot change once the model is loaded.")
        config = _with_stored(Config(changes, self._asked), self._stored, self.checkpoints[0])
        job = self._checked(read_job(config, self._phrases, self._glossary), config)
        config.note_unread(self._idle_options(job))
        return job

    @property
    def has_attention(self) -> bool:
        return all(model.decoder.has_attention for model in self.lines.models)

    def transcriber(self, purpose: str) -> Transcriber:
        if not isinstance(self.lines, Transcriber):
            raise UserError(f"{purpose} needs a Whisper model, as no other gives timestamps.")
        return self.lines

    def require_attention(self, flag: str) -> None:
        for model in self.lines.models:
            model.decoder.require_attention(flag)

    def _checked(self, job: TranslationJob, config: Config) -> TranslationJob:
        """Within the model's positions. What the model or the engine cannot do is refused."""
        if (longest := self.lines.codec.limits.output) and job.search.max_length > longest:
            if "max_length" in config.given:
                raise UserError(f"-max_length can be at most {longest}, as the model has no more positions.")
            job = replace(job, search=job.search.model_copy(update={"max_length": longest}))
        if job.replacements is not None and not self.lines.lexicon.src.is_text:
            raise UserError("-replace_unk needs a text source.")
        uses = {
            "-replace_unk": job.replacements is not None,
            "-report_align": job.attention,
            "-coverage_penalty": job.search.charges_coverage,
        }
        for flag in (flag for flag, is_used in uses.items() if is_used):
            self.require_attention(flag)
        self.segments.check(job)
        self.lines.engine.check(job.engine_search)
        return job

    def _idle_options(self, job: TranslationJob) -> list[str]:
        return [*self.lines.engine.idle_options, *["beam_size"] * bool(job.mbr)]

    def _describe_search(self, checkpoint: Checkpoint) -> None:
        search = self.job.search
        if checkpoint.pretrained:
            flags = " ".join(
                f"-{name} {value}" for name, value in search.model_dump(exclude_defaults=True).items()
            )
            logger.info("Searching with %s, from the pretrained model's settings and your options.", flags)
            if ignored := unsupported_settings(checkpoint.pretrained["generation"]):
                logger.warning(
                    "%s asks for %s, which is not supported, so outputs may differ from transformers'.",
                    checkpoint.path,
                    ", ".join(f"{name}={value}" for name, value in ignored.items()),
                )
        if search.beams > search.beam_size and not self.job.mbr:
            logger.info("Widening the beam from %d to -n_best %d.", search.beam_size, search.n_best)
        if strangers := sorted({*search.ignore_when_blocking} - {*self.lines.lexicon.tgt.vocab.tokens}):
            logger.warning(
                "-ignore_when_blocking: the target vocabulary has no token %s.", ", ".join(strangers)
            )


def _read_glossary(config: Config) -> Glossary | None:
    options = config.read(LoadingOptions)
    if options.glossary_langs and (not options.glossary or len(options.glossary_langs) != 2):
        raise UserError("-glossary_langs names a source and a target language of -glossary.")
    return read_glossary(options.glossary, options.glossary_langs) if options.glossary else None


def _read_phrases(config: Config, source_file: TextFile | None) -> dict[str, str]:
    if not (path := config.read(LoadingOptions).phrase_table):
        return {}
    if not config.read(OutputOptions).replace_unk:
        raise UserError("-phrase_table needs -replace_unk.")
    return read_phrase_table(path, source_file.options.encoding if source_file else None)
