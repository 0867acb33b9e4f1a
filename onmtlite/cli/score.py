"""`onmtlite score`."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from typing import Literal, Self

from pydantic import Field, model_validator

from onmtlite.data.aligned import TextOptions, idle_text_options, read_aligned
from onmtlite.errors import UserError
from onmtlite.io.files import STANDARD_STREAM
from onmtlite.options import Config, Options
from onmtlite.scoring import metrics
from onmtlite.scoring.metrics import BleuOptions, MetricName, PairedScore, Score

_SIGNIFICANT = 0.05


class ScoreOptions(Options):
    """Files and metrics."""

    hyp: str = Field(description="A system's output, one line for each input; - is standard input.")
    ref: list[str] = Field(min_length=1, description="One or more files of references.")
    metrics: list[Literal[MetricName, "ROUGE", "WER"]] = Field(
        ["BLEU", "chrF"], min_length=1, description="WER gives word, character and whole-line error rates."
    )
    baseline: str | None = Field(
        None, description="Another system's output, to compare with by paired bootstrap resampling."
    )
    bootstrap_samples: int = Field(1000, ge=100, le=100000, description="The number of resamples.")
    format: Literal["text", "json"] = Field("text", description="Of the results, on standard output.")

    def idle(self) -> set[str]:
        return set() if self.baseline else {"bootstrap_samples"}

    @model_validator(mode="after")
    def _can_be_done(self) -> Self:
        if [self.hyp, self.baseline, *self.ref].count(STANDARD_STREAM) > 1:
            raise ValueError("Only one file can be standard input")
        if self.baseline and {"ROUGE", "WER"} & {*self.metrics}:
            raise ValueError("-baseline compares by BLEU, chrF and TER only")
        return self


OPTIONS = (ScoreOptions, TextOptions, BleuOptions)


def run(config: Config) -> None:
    options = config.read(ScoreOptions)
    bleu = config.read(BleuOptions) if "BLEU" in options.metrics else BleuOptions()
    text = config.read(TextOptions)
    references = [text.side(path, 1) for path in options.ref]
    config.note_unread(idle_text_options(references))
    systems = [TextOptions().file(path) for path in (options.hyp, options.baseline) if path]  # always UTF-8
    columns = list(zip(*read_aligned(*systems, *references), strict=True))
    if not columns:
        raise UserError(f"{options.hyp} has no lines to score.")
    if blank := [
        path
        for path, lines in zip(options.ref, columns[len(systems) :], strict=True)
        if not "".join(lines).strip()
    ]:
        raise UserError(f"{blank[0]} has only blank lines.")
    results = _results(columns[: len(systems)], columns[len(systems) :], options, bleu)
    if options.format == "json":
        print(json.dumps({"lines": len(columns[0]), "scores": list(map(asdict, results))}, indent=2))
    else:
        print("\n".join(map(_described, results)))


def _results(
    systems: Sequence[Sequence[str]], references: metrics.References, options: ScoreOptions, bleu: BleuOptions
) -> list[Score | PairedScore]:
    results: list[Score | PairedScore] = []
    for name in dict.fromkeys(options.metrics):
        if name == "ROUGE":
            results += metrics.rouge_scores(systems[0], references)
        elif name == "WER":
            results += metrics.error_rates(systems[0], references)
        elif options.baseline:
            samples = options.bootstrap_samples
            results.append(metrics.paired_bootstrap(name, systems[0], systems[1], references, bleu, samples))
        else:
            results.append(metrics.corpus_score(name, systems[0], references, bleu))
    return results


def _described(result: Score | PairedScore) -> str:
    if isinstance(result, Score):
        return str(result)
    verdict = "significant" if result.p_value < _SIGNIFICANT else "not significant"
    return (
        f"{result.name} = {result.value:.2f} ± {result.interval:.2f}, baseline {result.baseline:.2f}, "
        f"p = {result.p_value:.4f}, {verdict} at {_SIGNIFICANT} ({result.method})"
    )
