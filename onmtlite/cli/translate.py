"""`onmtlite translate`."""

import logging
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any, Literal, Self

from pydantic import Field, model_validator
from tqdm import tqdm

from onmtlite.api import decoding
from onmtlite.api.decoding import LoadedModel, LoadingOptions, OutputOptions
from onmtlite.checkpoint.format import Checkpoint
from onmtlite.data.aligned import TextFile, TextOptions, idle_text_options, read_aligned
from onmtlite.data.features import attach_features
from onmtlite.data.records.files import suffix_of
from onmtlite.documents.formats.base import FileFormat, format_of, formats_with, parse_document, read_whole
from onmtlite.documents.formats.subtitles import TimedText, written_subtitles
from onmtlite.documents.formats.text import PlainText
from onmtlite.errors import BadLine, UserError
from onmtlite.inference.job import Line, TranslationJob
from onmtlite.inference.report import TranslationReport, TranslationReportOptions
from onmtlite.inference.results import Output
from onmtlite.io.checkpoint_names import find_checkpoint
from onmtlite.io.files import STANDARD_STREAM, is_stream, open_output
from onmtlite.options import Config
from onmtlite.options.config_file import read_mapping
from onmtlite.runtime.devices import tune_process
from onmtlite.scoring.metrics import RougeOptions, Scoring
from onmtlite.scoring.tokenizers import BleuOptions

logger = logging.getLogger(__name__)

_FOR_LINES = ("tgt", "tgt_file_prefix", "src_feats", "with_score", "report_align")
_VIEWS = ("verbose", "attn_debug", "align_debug", "plot_attention")


class TranslateOptions(LoadingOptions, OutputOptions):
    """Model and files."""

    model: list[str] = Field(
        min_length=1,
        description="A checkpoint, a -save_model prefix (PREFIX:best for its best), or a pretrained model as "
        "hf://org/name or a folder; several are an ensemble.",
    )
    src: str = Field(
        description="Raw text, one input a line; - is standard input. Or a document (PO, XLIFF, HTML, "
        "Markdown, SRT), or a media file, folder or manifest."
    )
    format: str = Field(
        "auto", description="Of -src: lines, po, xliff, html, markdown, srt or text; auto goes by its suffix."
    )
    src_feats: str = Field("{}", description="If features are not inline: each one's file, as a mapping.")
    tgt: str | None = Field(None, description="References, for gold scores, BLEU and ROUGE.")
    tgt_file_prefix: bool = Field(False, description="Instead, each output must start with its line of -tgt.")
    output: str = Field("pred.txt", description="Gets -n_best lines for each input; - is standard output.")
    output_format: Literal["auto", "lines", "text", "srt", "vtt"] = Field(
        "auto",
        description="For one recording and Whisper: subtitles, or text with a line for each segment, written "
        "as they are heard. auto goes by a suffix .srt or .vtt of -output.",
    )
    with_score: bool = Field(False, description="End each output line with a tab and its score.")

    @model_validator(mode="after")
    def _files_make_sense(self) -> Self:
        if self.src == self.tgt == STANDARD_STREAM:
            raise ValueError("-src and -tgt cannot both be standard input")
        return self

    def document_format(self) -> FileFormat | None:
        """None for one input a line, which is what a .txt file holds, and any file that has references."""
        if self.format == "auto":
            found = None if self.tgt else format_of(self.src, "parse")
            return None if isinstance(found, PlainText) else found
        formats = formats_with("parse")
        if self.format not in ("lines", *formats):
            raise UserError(f"-format {self.format} is not one of auto, lines, {', '.join(formats)}.")
        return None if self.format == "lines" else formats[self.format]()

    def inputs(self, config: Config) -> list[TextFile]:
        text, has_dir = config.read(TextOptions), bool(config.given.get("src_dir"))
        sides = text.pair(self.src, self.tgt, has_dir) if self.tgt else [text.side(self.src, 0, has_dir)]
        features = map(str, read_mapping("src_feats", self.src_feats).values())
        return [*sides, *map(text.file, features)]

    def lines(self, inputs: list[TextFile]) -> Iterator[tuple[int, Line]]:
        for (words, *rest), number in zip(read_aligned(*inputs), inputs[0].line_numbers(), strict=False):
            target = rest.pop(0) if self.tgt else None
            try:
                source = attach_features(words, rest)
            except BadLine as problem:
                raise problem.at(f"{self.src}:{number}") from None
            yield number, Line(source, prefix=target or "") if self.tgt_file_prefix else Line(source, target)

    def written(self, output: Output) -> str:
        links = f" ||| {output.written_links}" if self.report_align else ""
        return f"{output.text}{links}\t{output.score:.4f}\n" if self.with_score else f"{output.text}{links}\n"


OPTIONS = (
    TranslateOptions,
    TextOptions,
    *decoding.OPTIONS,
    TranslationReportOptions,
    BleuOptions,
    RougeOptions,
)


def resolve(config: Config) -> Config:
    return decoding.resolve(config, Checkpoint.open(find_checkpoint(config.given["model"][0])))


def run(config: Config) -> None:
    options = config.read(TranslateOptions)
    if file_format := options.document_format():
        _translate_document(config, options, file_format)
    else:
        _translate_lines(config, options)


def _refuse_line_flags(config: Config, reason: str, more: Sequence[str] = ()) -> None:
    given = config.given
    flags = [name for name in (*_FOR_LINES, *more) if given.get(name)] + ["n_best"] * (
        given.get("n_best", 1) > 1
    )
    if flags:
        raise UserError(f"-{flags[0]} is for lines, and {reason}.")


def _translate_document(config: Config, options: TranslateOptions, file_format: FileFormat) -> None:
    _refuse_line_flags(config, f"{options.src} is read as a document; see -format")
    if options.output_format != "auto":
        raise UserError(f"-output_format is for recordings, and {options.src} is read as a document.")
    document = parse_document(read_whole(options.src), options.src, file_format)
    tune_process()
    model = LoadedModel(options.model, config)
    model.note_unread()
    with tqdm(total=len(document.segments), unit="segment", disable=None) as bar:
        translations = model.segments.translate_segments(
            document.segments, replace(model.job, name=options.src), bar.update
        )
    content = document.write(translations)
    with open_output(options.output) as output:
        output.write(content)
    kept = f", and kept {document.kept} existing translations" * bool(document.kept)
    logger.info("Translated %d segments%s.", len(translations), kept)
    if model.job.glossary and translations:
        model.job.glossary.warn_if_unused(options.src)


def _translate_lines(config: Config, options: TranslateOptions) -> None:
    reports = config.read(TranslationReportOptions)
    if options.tgt_file_prefix and not (options.tgt or config.given.get("tgt_prefix")):
        raise UserError("-tgt_file_prefix needs the prefixes as -tgt.")
    if reports.metrics and (not options.tgt or options.tgt_file_prefix):
        raise UserError("-report_bleu, -report_rouge and -report_wer need the references as -tgt.")
    scoring = Scoring.read(config, reports.metrics)
    tune_process()
    inputs = options.inputs(config)
    model = LoadedModel(options.model, config, inputs[0])
    style: Any = options.output_format
    if style == "auto" and model.lines.lexicon.data_type == "audio":
        style = suffix_of(options.output).removeprefix(".").replace("text", "")
    if style in ("text", "srt", "vtt"):
        _transcribe(model, options, inputs, style)
        return
    reports = model.config.read(TranslationReportOptions)
    translator, job = model.lines, _job(model, options, reports)
    report = TranslationReport(reports, scoring, job.search, translator.lexicon)
    model.note_unread([*idle_text_options(inputs), *scoring.idle_options])
    minds_case = reports.report_wer or (reports.report_bleu and not scoring.bleu.bleu_lowercase)
    if translator.lexicon.tgt.tokenizer.lower and minds_case:
        logger.warning(
            "This model writes lower case, so capitals in -tgt count as errors; see -bleu_lowercase."
        )
    # Reading files through first finds a bad line before any decoding, and before the output is replaced.
    files = [file for file in inputs if not is_stream(file.path)]
    piped = len(files) < len(inputs)
    total = (
        sum(1 for file in files for _ in file.lines())
        if piped
        else translator.check(options.lines(inputs), options.src)
    )

    names_files = bool(inputs[0].records and inputs[0].records.lists_a_folder)
    started = time.perf_counter()
    with (
        open_output(options.output) as output,
        tqdm(total=total, unit="line", disable=True if piped else None) as bar,
    ):
        for result in model.segments.translate_numbered(options.lines(inputs), job, bar.update):
            name = f"{result.source[0]}\t" if names_files else ""
            output.write("".join(name + options.written(own) for own in result.outputs).encode())
            if piped:
                output.flush()
            report.add(result)
        output.flush()
    report.finish(time.perf_counter() - started)
    report.remarks.warn(options.src)
    if job.glossary:
        job.glossary.warn_if_unused(options.src)
    if report.unfit:
        raise UserError(
            f"{options.src}, {report.unfit}: too large for {translator.size_limit}, so left empty. "
            "The rest is translated."
        )


def _transcribe(
    model: LoadedModel,
    options: TranslateOptions,
    inputs: list[TextFile],
    style: Literal["text", "srt", "vtt"],
) -> None:
    transcriber, given = model.transcriber(f"Writing {style}"), model.config.given
    _refuse_line_flags(model.config, f"the output is {style}; see -output_format", _VIEWS)
    lines = list(islice((own for own in options.lines(inputs) if own[1].source.strip()), 2))
    if len(lines) != 1:
        raise UserError(f"The output is {style}, so -src must give one recording; see -output_format.")
    model.note_unread(idle_text_options(inputs))
    line, started, language = Line(lines[0][1].source.strip()), time.perf_counter(), ""
    seconds = transcriber.source.seconds(line.source)

    def segments() -> Iterator[TimedText]:
        nonlocal language
        with tqdm(total=round(seconds), unit="s", disable=None) as bar:
            for window in transcriber.listen(line, model.job):
                if window.output.was_cut:
                    logger.warning(
                        f"Before second {window.end:.0f}, the text was cut at -max_length. If the model "
                        "repeats itself there, try -beam_size 5."
                    )
                yield from window.segments
                language = window.language
                bar.update(round(window.end) - bar.n)

    texts = (
        (f"{own.text}\n" for own in segments()) if style == "text" else written_subtitles(segments(), style)
    )
    with open_output(options.output) as output:
        for text in texts:
            output.write(text.encode())
            output.flush()
    spoken = f" in the language {language}" if language else " without speech"
    logger.info("Transcribed %.1f seconds%s.", seconds, spoken)
    if given.get("report_time"):
        logger.info("Total translation time (s): %.3f", time.perf_counter() - started)


def _job(model: LoadedModel, options: TranslateOptions, reports: TranslationReportOptions) -> TranslationJob:
    """With what the reports need."""
    views = {
        "-attn_debug": reports.attn_debug,
        "-align_debug": reports.align_debug,
        "-plot_attention": reports.plot_attention,
    }
    for flag in (flag for flag, is_used in views.items() if is_used):
        model.require_attention(flag)
    job = replace(
        model.job,
        attention=model.job.attention or any(views.values()),
        name=options.src,
        scores=options.with_score or reports.verbose or options.tgt is not None,
    )
    model.segments.check(job)
    return job
