"""`onmtlite translate`."""

import logging
import time
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Self

from pydantic import Field, model_validator
from tqdm import tqdm

from onmtlite.devices import pick_device, tune_process
from onmtlite.errors import UserError
from onmtlite.files import STANDARD_STREAM, is_stream, open_output, read_lines, read_pairs
from onmtlite.inference.report import TranslationReport, TranslationReportOptions
from onmtlite.inference.translator import DecodingBatchOptions, Line, Translator
from onmtlite.metrics import BleuOptions
from onmtlite.options import Options, Settings
from onmtlite.search.base import SearchOptions

logger = logging.getLogger(__name__)


class TranslateOptions(Options):
    """Model and files."""

    model: str = Field(description="A checkpoint.")
    src: str = Field(description="Raw text, one input a line, plain or compressed; - is standard input.")
    tgt: str | None = Field(None, description="References, for gold scores, BLEU and ROUGE.")
    output: str = Field("pred.txt", description="Gets -n_best lines for each input; - is standard output.")
    with_score: bool = Field(False, description="End each output line with a tab and its score.")
    gpu: int = Field(-1, ge=-1, description="The index of a GPU; -1 is the CPU.")

    @model_validator(mode="after")
    def _files_are_distinct(self) -> Self:
        if self.src == self.tgt == STANDARD_STREAM:
            raise ValueError("-src and -tgt cannot both be standard input")
        output = Path(self.output)
        for flag, path in (("-model", self.model), ("-src", self.src), ("-tgt", self.tgt)):
            if path and output.is_file() and Path(path).is_file() and output.samefile(path):
                raise ValueError(f"-output {self.output} would overwrite the {flag} file")
        return self

    def lines(self) -> Iterator[Line]:
        return read_pairs(self.src, self.tgt) if self.tgt else ((line, None) for line in read_lines(self.src))


OPTIONS = (TranslateOptions, SearchOptions, DecodingBatchOptions, TranslationReportOptions, BleuOptions)


def run(settings: Settings) -> None:
    options, search = settings.read(TranslateOptions), settings.read(SearchOptions)
    batches, reports = settings.read(DecodingBatchOptions), settings.read(TranslationReportOptions)
    bleu = settings.read(BleuOptions) if reports.report_bleu else BleuOptions()
    report = TranslationReport(reports, bleu, search)
    if reports.needs_references and not options.tgt:
        raise UserError("-report_bleu and -report_rouge need the references as -tgt.")
    if search.beams > search.beam_size:
        logger.info("Widening the beam from %d to -n_best %d.", search.beam_size, search.n_best)
    settings.note_unread()
    # Reading files through first finds a bad line before any decoding, and before the output is replaced.
    piped = any(is_stream(path) for path in (options.src, options.tgt) if path)
    files = [path for path in (options.src, options.tgt) if path and not is_stream(path)]
    total = sum(1 for _ in (chain(*map(read_lines, files)) if piped else options.lines()))

    device = pick_device(None if options.gpu < 0 else options.gpu, "-gpu")
    tune_process()
    translator = Translator.load(options.model, device)
    if reports.report_bleu and translator.lexicon.tgt.tokenizer.lower and not bleu.bleu_lowercase:
        logger.warning("This model writes lower case; -bleu_lowercase ignores capitals in the references.")
    started = time.perf_counter()
    with (
        open_output(options.output) as output,
        tqdm(total=total, unit="line", disable=True if piped else None) as bar,
    ):
        for result in translator.translate(options.lines(), search, batches, bar.update):
            lines = (
                f"{out.text}\t{out.score:.4f}" if options.with_score else out.text for out in result.outputs
            )
            output.write("".join(f"{line}\n" for line in lines).encode())
            if piped:
                output.flush()
            report.add(result)
        output.flush()
    report.finish(time.perf_counter() - started)
