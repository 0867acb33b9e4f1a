"""What `Translator.translate` returns."""

from dataclasses import dataclass, field

import numpy as np

from onmtlite.inference.results import Output, Result


@dataclass(frozen=True)
class Hypothesis:
    """One output for an input."""

    text: str
    tokens: list[str]
    score: float  # by which outputs are ranked: with penalties, or with `mbr` the mean chrF
    log_prob: float
    was_cut: bool  # by `max_length`
    # With `report_align`: (source position, output position) for each token, and weights [tokens, source].
    alignment: list[tuple[int, int]] | None = None
    attention: np.ndarray | None = field(default=None, repr=False, compare=False)


@dataclass(frozen=True)
class Translation:
    """The outputs for one input. `text` and `score` are the best one's."""

    source_tokens: list[str]
    hypotheses: list[Hypothesis]  # always `n_best`, best first

    @property
    def text(self) -> str:
        return self.hypotheses[0].text

    @property
    def score(self) -> float:
        return self.hypotheses[0].score


def translation_of(result: Result, aligns: bool) -> Translation:
    return Translation(result.source, [_hypothesis(output, aligns) for output in result.outputs])


def _hypothesis(output: Output, aligns: bool) -> Hypothesis:
    plain = output.text, list(output.tokens), float(output.score), float(output.log_prob), output.was_cut
    if not aligns:
        return Hypothesis(*plain)
    attention = np.zeros((0, 0), np.float32) if output.attention is None else output.attention
    return Hypothesis(*plain, output.links, attention)
