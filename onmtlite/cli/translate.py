"""`onmtlite translate`."""

import gc
import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Self

from pydantic import Field, model_validator
from tqdm import tqdm

from onmtlite import registry
from onmtlite.checkpoint.saver import find_checkpoint
from onmtlite.data.features import attach_features
from onmtlite.data.lexicon import Side
from onmtlite.data.media.source import MEDIA, DataTypeOptions, FolderOptions
from onmtlite.data.transforms.reuse import GivenTransformOptions
from onmtlite.devices import pick_device, tune_process
from onmtlite.errors import BadLine, UserError
from onmtlite.files import STANDARD_STREAM, is_stream, open_output, read_aligned, read_lines
from onmtlite.inference.engine import EngineOptions
from onmtlite.inference.mbr import MbrOptions, read_mbr_search
from onmtlite.inference.phrase_table import read_phrase_table
from onmtlite.inference.report import TranslationReport, TranslationReportOptions
from onmtlite.inference.results import Output
from onmtlite.inference.translator import (
    CtcOptions,
    DecodingBatchOptions,
    EnsembleOptions,
    Job,
    Line,
    Translator,
)
from onmtlite.metrics import BleuOptions
from onmtlite.options import Options, Settings
from onmtlite.options.config_file import read_mapping
from onmtlite.search.base import SearchOptions
from onmtlite.storage import is_same_file

logger = logging.getLogger(__name__)


class TranslateOptions(Options):
    """Model and files."""

    model: list[str] = Field(
        min_length=1,
        description="A checkpoint, or a -save_model prefix for its newest; several are an ensemble.",
    )
    src: str = Field(description="Raw text, one input a line, plain or compressed; - is standard input.")
    src_feats: str = Field("{}", description="If features are not inline: each one's file, as a mapping.")
    tgt: str | None = Field(None, description="References, for gold scores, BLEU and ROUGE.")
    tgt_file_prefix: bool = Field(False, description="Instead, each output must start with its line of -tgt.")
    output: str = Field("pred.txt", description="Gets -n_best lines for each input; - is standard output.")
    with_score: bool = Field(False, description="End each output line with a tab and its score.")
    report_align: bool = Field(
        False, description="Add ||| and a source-target link `i-j` for each output token."
    )
    replace_unk: bool = Field(False, description="Replace <unk> by the source token most attended to.")
    phrase_table: str | None = Field(None, description="Or by that token's entry here, as source|||target.")
    gpu: int = Field(-1, ge=-1, description="The index of a GPU; -1 is the CPU.")

    @model_validator(mode="after")
    def _files_make_sense(self) -> Self:
        if self.src == self.tgt == STANDARD_STREAM:
            raise ValueError("-src and -tgt cannot both be standard input")
        if self.phrase_table and not self.replace_unk:
            raise ValueError("-phrase_table needs -replace_unk")
        inputs = [("-src", self.src), ("-tgt", self.tgt), ("-phrase_table", self.phrase_table)]
        for flag, path in [*inputs, *(("-model", model) for model in self.checkpoints)]:
            if path and is_same_file(self.output, path):
                raise ValueError(f"-output {self.output} would overwrite the {flag} file")
        return self

    @property
    def checkpoints(self) -> list[str]:
        return list(map(find_checkpoint, self.model))

    @property
    def inputs(self) -> list[str]:
        features = map(str, read_mapping("src_feats", self.src_feats).values())
        return [self.src, *([self.tgt] if self.tgt else []), *features]

    def lines(self) -> Iterator[Line]:
        for number, (words, *rest) in enumerate(read_aligned(*self.inputs), 1):
            target = rest.pop(0) if self.tgt else None
            try:
                source = attach_features(words, rest)
            except BadLine as problem:
                raise problem.at(f"{self.src}:{number}") from None
            yield Line(source, prefix=target or "") if self.tgt_file_prefix else Line(source, target)

    def format(self, output: Output) -> str:
        links = f" ||| {output.links()}" if self.report_align else ""
        return f"{output.text}{links}\t{output.score:.4f}\n" if self.with_score else f"{output.text}{links}\n"


OPTIONS = (
    TranslateOptions,
    EngineOptions,
    SearchOptions,
    MbrOptions,
    EnsembleOptions,
    CtcOptions,
    DecodingBatchOptions,
    TranslationReportOptions,
    BleuOptions,
    GivenTransformOptions,
    registry.transforms,
    DataTypeOptions,
    FolderOptions,
    *MEDIA.values(),
)


def run(settings: Settings) -> None:
    options, reports = settings.read(TranslateOptions), settings.read(TranslationReportOptions)
    job = _read_job(settings, options, reports)
    device = pick_device(None if options.gpu < 0 else options.gpu, "-gpu")
    tune_process()
    checkpoints = options.checkpoints
    if checkpoints != options.model:
        logger.info("Translating with %s.", ", ".join(checkpoints))
    translator = Translator.load(checkpoints, device, settings, job)
    reports = settings.read(TranslationReportOptions)  # again, with the checkpoint's defaults
    _check_attention(translator, options, reports, job.search)
    bleu = settings.read(BleuOptions) if reports.report_bleu else BleuOptions()
    report = TranslationReport(reports, bleu, job.search, translator.lexicon.data_type)
    settings.note_unread(["beam_size"] if job.mbr else [])
    _warn_of_mismatches(translator.lexicon.tgt, reports, bleu, job.search)
    # Reading files through first finds a bad line before any decoding, and before the output is replaced.
    piped = any(map(is_stream, options.inputs))
    files = [path for path in options.inputs if not is_stream(path)]
    total = (
        sum(1 for path in files for _ in read_lines(path))
        if piped
        else translator.check(options.lines(), options.src)
    )

    started = time.perf_counter()
    with (
        _loaded_objects_frozen(),
        open_output(options.output) as output,
        tqdm(total=total, unit="line", disable=True if piped else None) as bar,
    ):
        for result in translator.translate(options.lines(), job, bar.update):
            output.write("".join(map(options.format, result.outputs)).encode())
            if piped:
                output.flush()
            report.add(result)
        output.flush()
    report.finish(time.perf_counter() - started)
    if report.unfit.count:
        longest = translator.engine.longest_source
        limit = f"memory or for the engine's {longest} positions" if longest else "memory"
        raise UserError(
            f"{options.src}, {report.unfit}: too large for {limit}, so left empty. The rest is translated."
        )


@contextmanager
def _loaded_objects_frozen() -> Iterator[None]:
    """A full garbage collection would walk all of torch's objects, while every decoding thread waits."""
    gc.freeze()
    try:
        yield
    finally:
        gc.unfreeze()


def _read_job(settings: Settings, options: TranslateOptions, reports: TranslationReportOptions) -> Job:
    if options.tgt_file_prefix and not (options.tgt or settings.given.get("tgt_prefix")):
        raise UserError("-tgt_file_prefix needs the prefixes as -tgt.")
    mbr, engine = settings.read(MbrOptions).mbr, settings.read(EngineOptions).engine
    search = read_mbr_search(settings, mbr, engine) if mbr else settings.read(SearchOptions)
    if reports.needs_references and (not options.tgt or options.tgt_file_prefix):
        raise UserError("-report_bleu, -report_rouge and -report_wer need the references as -tgt.")
    if search.beams > search.beam_size and not mbr:
        logger.info("Widening the beam from %d to -n_best %d.", search.beam_size, search.n_best)
    replacements = None
    if options.replace_unk:
        replacements = read_phrase_table(options.phrase_table) if options.phrase_table else {}
    attention = (
        options.report_align
        or reports.attn_debug
        or reports.align_debug
        or reports.plot_attention is not None
    )
    scores = options.with_score or reports.verbose or options.tgt is not None
    return Job(
        search,
        settings.read(DecodingBatchOptions),
        attention,
        replacements,
        options.src,
        mbr,
        scores,
        options.src,
    )


def _check_attention(
    translator: Translator,
    options: TranslateOptions,
    reports: TranslationReportOptions,
    search: SearchOptions,
) -> None:
    if options.replace_unk and translator.lexicon.data_type != "text":
        raise UserError("-replace_unk needs a text source.")
    uses = {
        "-replace_unk": options.replace_unk,
        "-report_align": options.report_align,
        "-attn_debug": reports.attn_debug,
        "-align_debug": reports.align_debug,
        "-plot_attention": reports.plot_attention,
        "-coverage_penalty": search.charges_coverage,
    }
    for flag in (flag for flag, is_used in uses.items() if is_used):
        for model in translator.models:
            model.decoder.require_attention(flag)


def _warn_of_mismatches(
    tgt: Side, reports: TranslationReportOptions, bleu: BleuOptions, search: SearchOptions
) -> None:
    if tgt.tokenizer.lower and (reports.report_wer or (reports.report_bleu and not bleu.bleu_lowercase)):
        logger.warning(
            "This model writes lower case, so capitals in -tgt count as errors; see -bleu_lowercase."
        )
    if strangers := sorted({*search.ignore_when_blocking} - {*tgt.vocab.tokens}):
        logger.warning("-ignore_when_blocking: the target vocabulary has no token %s.", ", ".join(strangers))
