"""What translate says about its results: each one if asked, then totals, warnings and scores."""

import logging
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pydantic import Field

from onmtlite.data.lexicon import Lexicon
from onmtlite.errors import require_extra
from onmtlite.inference.attention_views import attention_table, plot_attention
from onmtlite.inference.results import LineNumbers, Output, RemarkSummary, Result
from onmtlite.io.storage import local_only
from onmtlite.options import Options
from onmtlite.scoring.metrics import AnyMetric, Scoring
from onmtlite.search.base import SearchOptions

logger = logging.getLogger(__name__)

_MANY_UNKNOWN = 0.1
_UNKNOWN_WORD = "hold <unk>", "Set -replace_unk or -ban_unk_token, or preprocess with -subword bpe."
_LOST_CHARACTER = (
    "lack a character that the tokenizer does not have",
    "Fine-tuning adds the characters of its training data.",
)


class TranslationReportOptions(Options):
    """Reports."""

    verbose: bool = Field(False, description="Log each source, output and score.")
    report_bleu: bool = Field(False, description="Log sacrebleu's BLEU and chrF against -tgt.")
    report_rouge: bool = Field(False, description="Log ROUGE-1, ROUGE-2 and ROUGE-L against -tgt.")
    report_wer: bool = Field(
        False, description="Log word, character and whole-line error rates against -tgt."
    )
    attn_debug: bool = Field(False, description="Log each output's attention as a table.")
    align_debug: bool = Field(False, description="The same for the attention that gives alignments.")
    plot_attention: str | None = Field(None, description="Draw each output's attention in this folder.")
    report_time: bool = Field(False, description="Log the time taken and output tokens per second.")
    log_style: Literal["classic", "yaml"] = Field(
        "classic",
        description="The summary of OpenNMT-py 1, by token, or 3, by sentence; by default, training's.",
    )

    @property
    def metrics(self) -> list[AnyMetric]:
        asked: dict[AnyMetric, bool] = {
            "BLEU": self.report_bleu,
            "chrF": self.report_bleu,
            "ROUGE": self.report_rouge,
            "WER": self.report_wer,
        }
        return [name for name, is_asked in asked.items() if is_asked]


@dataclass
class _Likelihood:
    log_prob: float = 0.0
    tokens: int = 0
    score: float = 0.0
    sentences: int = 0

    def add(self, output: Output) -> None:
        self.log_prob += output.log_prob
        self.tokens += output.scored_tokens
        self.score += output.score
        self.sentences += 1

    def log(self, name: str, style: str) -> None:
        if not self.tokens or math.isnan(self.log_prob):  # an engine may have left outputs unscored
            return
        mean = self.log_prob / self.tokens if style == "classic" else self.score / self.sentences
        perplexity = math.exp(min(-mean, 100))
        if style == "classic":
            logger.info(f"{name} AVG SCORE: {mean:.4f}, {name} PPL: {perplexity:.4f}")
        else:
            logger.info(
                f"{name} SCORE: {mean:.4f}, {name} PPL: {perplexity:.2f} NB SENTENCES: {self.sentences}"
            )


class TranslationReport:
    def __init__(
        self, options: TranslationReportOptions, scoring: Scoring, search: SearchOptions, lexicon: Lexicon
    ) -> None:
        if options.plot_attention:
            require_extra("matplotlib", "plot")
            local_only(options.plot_attention, "-plot_attention").mkdir(parents=True, exist_ok=True)
        self._is_audio, self._unknown = lexicon.src.data_type == "audio", lexicon.tgt.vocab.unknown_token
        self._is_pretrained = lexicon.is_pretrained
        self._sources: list[tuple[str, ...]] = []
        self._options, self._scoring, self._search = options, scoring, search
        self._lines = self._source_tokens = self._unknown_source_tokens = self._output_tokens = 0
        self._predicted, self._gold = _Likelihood(), _Likelihood()
        self._cut, self._empty, self._with_unknown, self._filled = (LineNumbers() for _ in range(4))
        self.unfit, self.remarks = LineNumbers(), RemarkSummary()
        self._outputs: list[str] = []
        self._references: list[str] = []

    def add(self, result: Result) -> None:
        best = result.outputs[0]
        self._lines += 1
        if self._options.verbose:
            logger.info(_describe(self._lines, result))
        if self._scoring.metrics and result.gold:
            self._sources.append(tuple(result.source) if self._options.report_wer else ())
            self._outputs.append(best.text)
            self._references.append(result.gold.text)
        self.remarks.add(self._lines, result.remarks)
        self.unfit.add(self._lines, not result.fits)
        if not (result.source and result.fits):
            return
        if self._options.attn_debug:
            logger.info("Attention of line %d:\n%s", self._lines, attention_table(result, best.attention))
        if self._options.align_debug:
            logger.info("Alignment of line %d:\n%s", self._lines, attention_table(result, best.alignment))
        if self._options.plot_attention:
            plot_attention(result, Path(self._options.plot_attention, f"{self._lines}.png"), self._is_audio)
        self._source_tokens += len(result.source)
        self._unknown_source_tokens += result.unknown_in_source
        self._output_tokens += len(best.tokens)
        self._predicted.add(best)
        if result.gold:
            self._gold.add(result.gold)
        self._cut.add(self._lines, any(output.was_cut for output in result.outputs))
        self._filled.add(self._lines, best.fills_source)
        self._empty.add(self._lines, not best.text)
        self._with_unknown.add(self._lines, self._unknown in best.tokens)

    def finish(self, seconds: float) -> None:
        self._predicted.log("PRED", self._options.log_style)
        self._gold.log("GOLD", self._options.log_style)
        self._warn()
        if self._options.report_time:
            logger.info("Total translation time (s): %.3f", seconds)
            logger.info("Average translation time (ms): %.1f", 1000 * seconds / max(self._lines, 1))
            logger.info("Tokens per second: %.1f", self._output_tokens / seconds)
        if any(map(str.strip, self._outputs + self._references)):
            for score in self._scoring.scores(self._outputs, [self._references], self._sources):
                logger.info(">> %s", score)

    def _warn(self) -> None:
        if not self._lines:
            logger.warning("The input has no lines.")
        if self._unknown_source_tokens > _MANY_UNKNOWN * self._source_tokens:
            logger.warning(
                f"{self._unknown_source_tokens / self._source_tokens:.0%} of the source tokens are unknown "
                "to the model. Is this the language, case and tokenisation that preprocess was given?"
            )
        caps = f"-max_length {self._search.max_length}"
        if self._search.max_length_ratio:
            caps += f" or -max_length_ratio {self._search.max_length_ratio}"
        for lines, problem, remedy in (
            (self._cut, f"were cut at {caps}", "Raise it, or train longer if the model repeats itself."),
            (
                self._filled,
                "are as long as CTC can spell",
                "Set -ctc_weight 0, or train with less -subsample.",
            ),
            (self._empty, "are empty", "Train longer, or set -min_length 1."),
            (self._with_unknown, *(_LOST_CHARACTER if self._is_pretrained else _UNKNOWN_WORD)),
        ):
            if lines:
                logger.warning(
                    "%d of %d outputs %s (%s). %s", len(lines), self._lines, problem, lines, remedy
                )


def _describe(number: int, result: Result) -> str:
    best = result.outputs[0]
    lines = [
        "",
        f"SENT {number}: {result.source}",
        f"PRED {number}: {best.text}",
        f"PRED SCORE: {best.score:.4f}",
    ]
    if result.gold:
        lines += [f"GOLD {number}: {result.gold.text}", f"GOLD SCORE: {result.gold.score:.4f}"]
    if len(result.outputs) > 1:
        lines += ["", "BEST HYP:", *(f"[{output.score:.4f}] {output.tokens}" for output in result.outputs)]
    return "\n".join(lines)
