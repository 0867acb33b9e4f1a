"""`onmtlite score`."""

import json
import logging
import re
from collections.abc import Sequence
from dataclasses import asdict
from itertools import zip_longest
from typing import Literal, Self, cast

from pydantic import Field, model_validator

from onmtlite.data.aligned import TextFile, TextOptions, idle_text_options, read_aligned
from onmtlite.errors import UserError
from onmtlite.io.files import STANDARD_STREAM
from onmtlite.io.storage import file_name
from onmtlite.options import Config, Options
from onmtlite.scoring.metrics import (
    AnyMetric,
    MetricName,
    PairedScore,
    RougeOptions,
    Score,
    Scoring,
    paired_bootstrap,
)
from onmtlite.scoring.tokenizers import BleuOptions, References

logger = logging.getLogger(__name__)

SIGNIFICANT = 0.05
_JSON_LINES_NAME = re.compile(r"\.(jsonl|ndjson)(\.\w+)?$", re.IGNORECASE)  # perhaps compressed


class ScoreOptions(Options):
    """Files and metrics."""

    hyp: str = Field(description="A system's output, one line for each input; - is standard input.")
    ref: list[str] = Field(
        min_length=1, description="Files of references; a .jsonl file has a list of them on each line."
    )
    metrics: list[AnyMetric] = Field(
        ["BLEU", "chrF"],
        min_length=1,
        description="WER gives word, character and line error rates; nWER ignores case and punctuation.",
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
        if self.baseline and {"ROUGE", "WER", "nWER"} & {*self.metrics}:
            raise ValueError("-baseline compares by BLEU, chrF and TER only")
        return self


OPTIONS = (ScoreOptions, TextOptions, BleuOptions, RougeOptions)


def run(config: Config) -> None:
    options, text = config.read(ScoreOptions), config.read(TextOptions)
    scoring = Scoring.read(config, options.metrics)
    files = [text.side(path, 1) for path in options.ref]
    config.note_unread([*idle_text_options(files), *scoring.idle_options])
    systems = [TextOptions().file(path) for path in (options.hyp, options.baseline) if path]  # always UTF-8
    columns = list(zip(*read_aligned(*systems, *files), strict=True))
    if not columns:
        raise UserError(f"{options.hyp} has no lines to score.")
    named = zip(files, columns[len(systems) :], strict=True)
    references = [each for file, lines in named for each in references_in(file, lines)]
    results: Sequence[Score | PairedScore]
    if options.baseline:
        bleu = scoring.tokenizing(references)
        results = [
            paired_bootstrap(
                cast(MetricName, name), columns[0], columns[1], references, bleu, options.bootstrap_samples
            )
            for name in scoring.metrics
        ]
    else:
        results = scoring.scores(columns[0], references)
    if options.format == "json":
        print(json.dumps({"lines": len(columns[0]), "scores": list(map(asdict, results))}, indent=2))
    else:
        print("\n".join(map(_described, results)))


def references_in(file: TextFile, lines: Sequence[str]) -> References:
    """A text file has one reference on each line, and a JSON Lines file a list of them."""
    path = file.path
    if not "".join(lines).strip():
        raise UserError(f"{path} has only blank lines.")
    if file.records:
        return [lines]
    if not _JSON_LINES_NAME.search(file_name(path)):
        if all(map(_json_texts, lines)):
            logger.warning(
                "%s looks like JSON Lines, but is read as text, as its name does not end in .jsonl.", path
            )
        return [lines]
    rows = [_json_texts(line) if line.strip() else [""] for line in lines]
    if [] in rows:
        raise UserError(
            f'{path}:{rows.index([]) + 1}: expected a JSON list of references, as in ["a b", "a c"].'
        )
    return list(zip_longest(*rows))


def _json_texts(line: str) -> list[str]:
    """Nothing, unless the line is a JSON list of strings."""
    try:
        value = json.loads(line)
    except (ValueError, RecursionError):
        return []
    return value if isinstance(value, list) and all(isinstance(each, str) for each in value) else []


def _described(result: Score | PairedScore) -> str:
    if isinstance(result, Score):
        return str(result)
    verdict = "significant" if result.p_value < SIGNIFICANT else "not significant"
    return (
        f"{result.name} = {result.value:.2f} ± {result.interval:.2f}, baseline {result.baseline:.2f}, "
        f"p = {result.p_value:.4f}, {verdict} at {SIGNIFICANT} ({result.method})"
    )
