"""Scores of output text against references, computed by sacrebleu, rouge-score and jiwer."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Literal

import jiwer
import regex
from pydantic import Field
from sacrebleu.metrics import BLEU, CHRF, TER

from onmtlite.options import Options

MetricName = Literal["BLEU", "chrF", "TER"]

_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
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


def corpus_score(
    name: MetricName, outputs: Sequence[str], references: Sequence[str], options: BleuOptions
) -> Score:
    metric: BLEU | CHRF | TER
    if name == "BLEU":
        metric = BLEU(lowercase=options.bleu_lowercase, tokenize=options.bleu_tokenize, force=True)
    else:
        metric = CHRF() if name == "chrF" else TER()
    value = metric.corpus_score(outputs, [references]).score
    return Score(name, value, f"sacrebleu {metric.get_signature()}")


class AnyScriptTokenizer:
    """rouge-score's own keeps only a-z and digits. This one agrees with it on ASCII text."""

    def tokenize(self, text: str) -> list[str]:
        return _WORD.findall(text.lower())


def rouge_scores(outputs: Sequence[str], references: Sequence[str]) -> list[Score]:
    from rouge_score.rouge_scorer import RougeScorer  # slow to import, and few runs need it

    scorer = RougeScorer(list(_ROUGE_NAMES), tokenizer=AnyScriptTokenizer())
    lines = [scorer.score(reference, output) for output, reference in zip(outputs, references, strict=True)]
    method = "rouge-score, mean F1 over lines, lower-cased words in any script, no stemming"
    return [
        Score(name, 100 * fmean(line[kind].fmeasure for line in lines), method)
        for kind, name in _ROUGE_NAMES.items()
    ]


def error_rates(
    outputs: Sequence[str], references: Sequence[str], sources: Sequence[Hashable]
) -> list[Score]:
    """If a source recurs, as a word with two pronunciations does, also how many match none of their lines."""
    outputs, references = ([" ".join(line.split()) for line in lines] for lines in (outputs, references))
    is_right = [output == reference for output, reference in zip(outputs, references, strict=True)]
    scores = [
        Score("WER", 100 * jiwer.wer(references, outputs), "jiwer, words split at spaces"),
        Score("CER", 100 * jiwer.cer(references, outputs), "jiwer, spaces included"),
        Score("Line error", 100 - 100 * fmean(is_right), f"of {len(outputs)} lines"),
    ]
    distinct, matched = (
        set(sources),
        {source for source, right in zip(sources, is_right, strict=True) if right},
    )
    if len(distinct) < len(sources):
        method = f"of {len(distinct)} distinct sources, matching none of their references"
        scores.append(Score("Source error", 100 - 100 * len(matched) / len(distinct), method))
    return scores
