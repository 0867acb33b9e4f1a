"""Scores of output text against references, computed by sacrebleu, rouge-score and jiwer."""

import re
import unicodedata
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any, Literal, Self, cast

import jiwer
import regex
from pydantic import Field
from sacrebleu.metrics import BLEU, CHRF, TER

from onmtlite.errors import UserError
from onmtlite.options import Config, Options
from onmtlite.scoring.tokenizers import BleuOptions, References, RougeTokenizer

MetricName = Literal["BLEU", "chrF", "chrF++", "TER"]
AnyMetric = Literal[MetricName, "ROUGE", "WER", "nWER"]

MOST_RESAMPLED_LINES = 50_000_000  # sacrebleu holds them all at once, in up to 80 bytes each
_TOKENIZED = {"BLEU", "TER", "WER", "nWER"}  # the metrics that follow -bleu_tokenize
_ROUGE_NAMES = {"rouge1": "ROUGE-1", "rouge2": "ROUGE-2", "rougeL": "ROUGE-L"}
_PLAIN_SPACES = re.compile(r"\s+", re.ASCII)  # a no-break space is a character that an output can get wrong
_PUNCTUATION = regex.compile(r"(?!(?<=\w)'\w)[\p{P}\s]")  # but not the apostrophe of don't


class RougeOptions(Options):
    """ROUGE."""

    rouge_stem: bool = Field(False, description="Compare English words by their Porter stems.")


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


@dataclass(frozen=True)
class Scoring:
    """The metrics that a command was asked for, with their options."""

    metrics: Sequence[AnyMetric]
    bleu: BleuOptions
    stems: bool

    @classmethod
    def read(cls, config: Config, metrics: Sequence[AnyMetric]) -> Self:
        """Options that none of the metrics follows stay unread, and so are reported."""
        bleu = config.read(BleuOptions) if _TOKENIZED & {*metrics} else BleuOptions()
        return cls(
            list(dict.fromkeys(metrics)), bleu, "ROUGE" in metrics and config.read(RougeOptions).rouge_stem
        )

    @property
    def idle_options(self) -> list[str]:
        return [] if "BLEU" in self.metrics else ["bleu_lowercase"]

    def tokenizing(self, references: References) -> BleuOptions:
        return self.bleu.suited_to(references) if _TOKENIZED & {*self.metrics} else self.bleu

    def scores(
        self, outputs: Sequence[str], references: References, sources: Sequence[Hashable] = ()
    ) -> list[Score]:
        scores, bleu = [], self.tokenizing(references)
        for name in self.metrics:
            if name == "ROUGE":
                scores += rouge_scores(outputs, references, self.stems)
            elif name == "WER":
                scores += error_rates(outputs, references, sources, bleu)
            elif name == "nWER":
                scores += normalised_error_rates(outputs, references, bleu)
            else:
                scores.append(corpus_score(name, outputs, references, bleu))
        return scores


def corpus_score(
    name: MetricName, outputs: Sequence[str], references: References, options: BleuOptions
) -> Score:
    metric, note = _metric(name, references, options)
    value = metric.corpus_score(outputs, references).score
    return Score(name, value, f"sacrebleu {metric.get_signature()}{note}")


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
    metric, note = _metric(name, references, options)
    systems = [("baseline", baseline), ("system", outputs)]
    signatures, results = PairedTest(systems, {name: metric}, cast(Any, references), "bs", samples)()
    ((key, signature),) = signatures.items()
    theirs, ours = cast(list[Any], results[key])
    figures = ours.score, theirs.score, ours.ci, ours.p_value
    value, other, interval, p_value = map(float, figures)
    # sacrebleu finds no resample further apart than equal systems are, and so would call them different.
    return PairedScore(
        name, value, other, interval, p_value if value != other else 1.0, f"sacrebleu {signature}{note}"
    )


def _metric(name: MetricName, references: References, options: BleuOptions) -> tuple[Any, str]:
    """sacrebleu's metric, and what its signature leaves unsaid."""
    if name in ("chrF", "chrF++"):
        return CHRF(word_order=name.count("+")), ""
    options = options.suited_to(references)
    if name == "BLEU":
        return BLEU(lowercase=options.bleu_lowercase, tokenize=options.bleu_tokenize, force=True), ""
    if segment := options.segmenter():
        return _SegmentingTer(segment), f", words by the tokenizer {options.bleu_tokenize}"
    return TER(), ""


class _SegmentingTer(TER):
    def __init__(self, segment: Callable[[str], str]) -> None:
        super().__init__()
        self._segment = segment

    def _preprocess_segment(self, sent: str) -> str:
        return super()._preprocess_segment(self._segment(sent))


def rouge_scores(outputs: Sequence[str], references: References, stems: bool = False) -> list[Score]:
    """Each line counts with the reference that gives it the best ROUGE-1."""
    from rouge_score.rouge_scorer import RougeScorer  # slow to import, and few runs need it

    scorer = RougeScorer(list(_ROUGE_NAMES), tokenizer=RougeTokenizer(stems))
    lines = [
        max((scorer.score(reference, output) for reference in own), key=lambda line: line["rouge1"].fmeasure)
        for _, output, own in _examples(outputs, references)
    ]
    stemming = "Porter stemming" if stems else "no stemming"
    method = f"rouge-score, mean F1 over lines, lower-cased words in any script, {stemming}"
    return [
        Score(name, 100 * fmean(line[kind].fmeasure for line in lines), method)
        for kind, name in _ROUGE_NAMES.items()
    ]


def error_rates(
    outputs: Sequence[str],
    references: References,
    sources: Sequence[Hashable] = (),
    options: BleuOptions | None = None,
) -> list[Score]:
    """Each line counts with its nearest reference.

    If a source recurs, as a word with two pronunciations does, also how many match none of their lines.
    """
    options = (options or BleuOptions()).suited_to(references)
    segment = options.segmenter()
    examples = [
        (index, _tidy(output), list(map(_tidy, own))) for index, output, own in _examples(outputs, references)
    ]
    is_right = {index: output in own for index, output, own in examples}

    def rate(split: Callable[[str], list[str]]) -> float:
        def of(references: list[str], outputs: list[str]) -> float:
            def split_all(lines: list[str]) -> list[list[str]]:
                return list(map(split, lines))

            return jiwer.wer(references, outputs, cast(Any, split_all), cast(Any, split_all))

        nearest = [
            min(own, key=lambda line: of([line], [output])) if own[1:] else own[0]
            for _, output, own in examples
        ]
        return 100 * of(nearest, [output for _, output, _ in examples])

    def words(line: str) -> list[str]:
        return list(filter(None, (segment(line) if segment else line).split(" ")))

    splitting = f"by the tokenizer {options.bleu_tokenize}" if segment else "split at spaces"
    scores = [
        Score("WER", rate(words), f"jiwer, words {splitting}"),
        Score("CER", rate(list), "jiwer, spaces included"),
        Score("Line error", 100 - 100 * fmean(is_right.values()), f"of {len(examples)} lines"),
    ]
    if sources and len(distinct := {sources[index] for index in is_right}) < len(examples):
        matched = {sources[index] for index, right in is_right.items() if right}
        method = f"of {len(distinct)} distinct sources, matching none of their references"
        scores.append(Score("Source error", 100 - 100 * len(matched) / len(distinct), method))
    return scores


def normalised_error_rates(
    outputs: Sequence[str], references: References, options: BleuOptions
) -> list[Score]:
    def normalised(line: str) -> str:
        return _PUNCTUATION.sub(" ", unicodedata.normalize("NFKC", line).casefold().replace("’", "'"))

    plain = [[line and normalised(line) for line in lines] for lines in references]
    scores = error_rates(list(map(normalised, outputs)), plain, options=options)[:2]
    return [Score(f"n{own.name}", own.value, f"{own.method}, without case or punctuation") for own in scores]


def line_scores(outputs: Sequence[str], references: References) -> dict[int, float]:
    """Each example's chrF, by its index."""
    metric = CHRF()
    return {
        index: metric.sentence_score(output, own).score
        for index, output, own in _examples(outputs, references)
    }


def _examples(outputs: Sequence[str], references: References) -> list[tuple[int, str, list[str]]]:
    """Each line's index, output and references. A row that is all blank, as a header reads, is no example."""
    rows = (
        (index, output, [line for line in own if line is not None])
        for index, (output, own) in enumerate(zip(outputs, zip(*references, strict=True), strict=True))
    )
    if examples := [(index, output, own) for index, output, own in rows if "".join([output, *own]).strip()]:
        return examples
    raise UserError("There is nothing to score: the outputs and references are all blank.")


def _tidy(line: str) -> str:
    return _PLAIN_SPACES.sub(" ", line).strip(" ")
