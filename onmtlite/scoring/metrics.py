"""Scores of output text against references, computed by sacrebleu, rouge-score and jiwer."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any, Literal, cast

import jiwer
import regex
from pydantic import Field
from sacrebleu.metrics import BLEU, CHRF, TER

from onmtlite.errors import UserError
from onmtlite.options import Options

MetricName = Literal["BLEU", "chrF", "TER"]

_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
MOST_RESAMPLED_LINES = 50_000_000  # sacrebleu holds them all at once, in up to 80 bytes each
_WORD = regex.compile(rf"[{_UNSPACED}]\p{{M}}*|[[\p{{L}}\p{{N}}\p{{M}}]--[{_UNSPACED}]]+", regex.V1)
_ROUGE_NAMES = {"rouge1": "ROUGE-1", "rouge2": "ROUGE-2", "rougeL": "ROUGE-L"}


class BleuOptions(Options):
    """BLEU."""

    bleu_tokenize: Literal["13a", "none", "intl", "zh", "char"] = Field(
        "13a", description="sacrebleu's tokeniser; none scores the tokens as they are written."
    )
    bleu_lowercase: bool = Field(False, description="Ignore case in BLEU.")


@dataclass(frozen=True)
class Score:
    name: str
    value: float
    method: str

    def __str__(self) -> str:
        return f"{self.name} = {self.value:.2f} ({self.method})"


@dataclass(frozen=True)
class PairedScore:
    """Two systems' scores, by sacrebleu's paired bootstrap."""

    name: str
    value: float
    baseline: float
    interval: float  # half the width of the 95% confidence interval of `value`
    p_value: float  # of a difference this large between systems that are equally good
    method: str


# Below, `references` has a list of lines for each reference translation.
References = Sequence[Sequence[str]]


def _metric(name: MetricName, options: BleuOptions) -> BLEU | CHRF | TER:
    if name == "BLEU":
        return BLEU(lowercase=options.bleu_lowercase, tokenize=options.bleu_tokenize, force=True)
    return CHRF() if name == "chrF" else TER()


def corpus_score(
    name: MetricName, outputs: Sequence[str], references: References, options: BleuOptions
) -> Score:
    metric = _metric(name, options)
    value = metric.corpus_score(outputs, references).score
    return Score(name, value, f"sacrebleu {metric.get_signature()}")


def paired_bootstrap(
    name: MetricName,
    outputs: Sequence[str],
    baseline: Sequence[str],
    references: References,
    options: BleuOptions,
    samples: int,
) -> PairedScore:
    from sacrebleu.significance import PairedTest

    if samples * len(outputs) > MOST_RESAMPLED_LINES:
        raise UserError(
            f"{samples} resamples of {len(outputs)} lines are more than {MOST_RESAMPLED_LINES} lines in all; "
            "lower -bootstrap_samples, or compare fewer lines."
        )
    systems = [("baseline", baseline), ("system", outputs)]
    signatures, results = PairedTest(systems, {name: _metric(name, options)}, references, "bs", samples)()
    ((key, signature),) = signatures.items()
    theirs, ours = cast(list[Any], results[key])
    figures = ours.score, theirs.score, ours.ci, ours.p_value
    value, other, interval, p_value = map(float, figures)
    # sacrebleu finds no resample further apart than equal systems are, and so would call them different.
    return PairedScore(
        name, value, other, interval, p_value if value != other else 1.0, f"sacrebleu {signature}"
    )


class AnyScriptTokenizer:
    """rouge-score's own keeps only a-z and digits. This one agrees with it on ASCII text."""

    def tokenize(self, text: str) -> list[str]:
        return _WORD.findall(text.lower())


def rouge_scores(outputs: Sequence[str], references: References) -> list[Score]:
    """Each line counts with its best reference."""
    from rouge_score.rouge_scorer import RougeScorer  # slow to import, and few runs need it

    scorer = RougeScorer(list(_ROUGE_NAMES), tokenizer=AnyScriptTokenizer())
    lines = [scorer.score_multi(own, output) for output, *own in zip(outputs, *references, strict=True)]
    method = "rouge-score, mean F1 over lines, lower-cased words in any script, no stemming"
    return [
        Score(name, 100 * fmean(line[kind].fmeasure for line in lines), method)
        for kind, name in _ROUGE_NAMES.items()
    ]


def error_rates(
    outputs: Sequence[str], references: References, sources: Sequence[Hashable] = ()
) -> list[Score]:
    """Each line counts with its nearest reference.

    If a source recurs, as a word with two pronunciations does, also how many match none of their lines.
    """
    outputs, *references = ([" ".join(line.split()) for line in lines] for lines in (outputs, *references))
    by_line = list(zip(outputs, zip(*references, strict=True), strict=True))
    is_right = [output in own for output, own in by_line]

    def rate(measure: Callable[..., float]) -> float:
        nearest = [
            min(own, key=lambda line: measure(line, output)) if own[1:] else own[0] for output, own in by_line
        ]
        return 100 * measure(nearest, list(outputs))

    scores = [
        Score("WER", rate(jiwer.wer), "jiwer, words split at spaces"),
        Score("CER", rate(jiwer.cer), "jiwer, spaces included"),
        Score("Line error", 100 - 100 * fmean(is_right), f"of {len(outputs)} lines"),
    ]
    distinct, matched = (
        set(sources),
        {source for source, right in zip(sources, is_right, strict=False) if right},
    )
    if len(distinct) < len(sources):
        method = f"of {len(distinct)} distinct sources, matching none of their references"
        scores.append(Score("Source error", 100 - 100 * len(matched) / len(distinct), method))
    return scores
