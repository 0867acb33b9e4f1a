"""What a model's training pairs were like. It decides whether lines are split and protected unasked."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import regex

from onmtlite.documents.sentences import UNSPACED, sentence_ranges
from onmtlite.documents.spans import find_spans, numbers, placeholders

_REAL_WORD = regex.compile(rf"\p{{L}}{{3}}|[{UNSPACED}]")
_MOST = 0.8
_SUMMARY = 0.45  # target tokens for each source token, at most
_FAMILIAR = 5  # pairs of the sample


@dataclass(frozen=True)
class TextTraits:
    single_sentences: bool = True  # nearly every source was one sentence
    summarizes: bool = False
    keeps_spans: bool = True  # the pairs were prose whose targets kept the numbers and placeholders
    placeholders: Sequence[str] = ()  # that it has learnt to copy, the most frequent first
    by_default: bool = False  # whether translating acts on all this unasked
    max_length_ratio: float = 0.0  # the default of that option

    @classmethod
    def of(cls, pairs: Sequence[tuple[str, str]], length_ratio: float, by_default: bool) -> Self:
        """From a sample, whose targets have `length_ratio` tokens for each source token."""
        summarizes = length_ratio < _SUMMARY
        is_prose = 2 * sum(bool(_REAL_WORD.search(source)) for source, _ in pairs) > len(pairs)
        singles = sum(len(sentence_ranges(source)) <= 1 for source, _ in pairs)
        copied: Counter[str] = Counter()
        verdicts = []
        for source, target in pairs:
            if wanted := placeholders(source) + numbers(source):
                verdicts.append(not Counter(wanted) - Counter(placeholders(target) + numbers(target)))
                own = {span.text for span in find_spans(source) if span.kind == "placeholder"}
                copied.update(sorted(own) if verdicts[-1] else ())
        keeps = len(verdicts) < _FAMILIAR or 2 * sum(verdicts) >= len(verdicts)
        return cls(
            single_sentences=is_prose and not summarizes and singles >= _MOST * len(pairs),
            summarizes=summarizes,
            keeps_spans=is_prose and not summarizes and keeps,
            placeholders=[text for text, count in copied.most_common(20) if count >= _FAMILIAR],
            by_default=by_default,
        )
