"""Which words go together across a corpus's pairs, and so whether a pair's sides are related, and where."""

import math
import sys
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import regex

from onmtlite.documents.sentences import UNSPACED, Range

# A script without spaces has a word for each character.
_WORD = regex.compile(rf"[{UNSPACED}]|[^\W{UNSPACED}]+")
_WHOLE_WORD = regex.compile(rf"(?<![\w'’￨-])[^\W\d_{UNSPACED}]{{3,}}(?![\w'’-])")
_STEM = 5  # characters, so that inflected forms count together
_MOST_WORDS = 100  # of a side, as the work grows with the product of both sides'
_FEWEST_PAIRS = 5  # that a word must occur in to tell anything
_PARTNERS = 3
_LEAST_DICE = 0.1
_BLOCK = 512  # words whose counts are in memory together

Stems = frozenset[str]


class _Evidence(NamedTuple):
    partners: Stems  # a word's likeliest translations
    if_present: float  # the log odds of a true pair, if the other side has one of them
    if_absent: float


class WordAssociation:
    """Naive Bayes on whether each word's usual translations occur. A rare word counts for nothing."""

    def __init__(self, pairs: Sequence[tuple[str, str]]) -> None:
        sources, targets = ([_stems(pair[side]) for pair in pairs] for side in (0, 1))
        self._forward, self._backward = _evidence(sources, targets), _evidence(targets, sources)

    def log_odds(self, src: str, tgt: str) -> float:
        """That they are a pair, and not two lines drawn at random."""
        source, target = _stems(src), _stems(tgt)
        return (_log_odds(self._forward, source, target) + _log_odds(self._backward, target, source)) / 2

    def surest_link(self, src: str, tgt: str) -> tuple[Range, Range] | None:
        """Where two words lie that translate each other, and no other word of this pair."""
        sources, targets = (list(_WHOLE_WORD.finditer(own))[:_MOST_WORDS] for own in (src, tgt))
        links = [
            (odds, own.span(), other.span())
            for own in sources
            for other in targets
            if (odds := self._link_odds(own[0], other[0])) > 0
        ]
        starts, ends = (Counter(link[side] for link in links) for side in (1, 2))
        surest = max((link for link in links if starts[link[1]] == ends[link[2]] == 1), default=None)
        return surest[1:] if surest else None

    def _link_odds(self, word: str, other: str) -> float:
        if word == other and not word.islower():  # a name
            return math.inf
        word, other = word.casefold()[:_STEM], other.casefold()[:_STEM]
        forward, backward = self._forward.get(word), self._backward.get(other)
        if forward and backward and other in forward.partners and word in backward.partners:
            return min(forward.if_present, backward.if_present)
        return 0


def _stems(text: str) -> Stems:
    return frozenset(sys.intern(word[:_STEM]) for word in _WORD.findall(text.casefold())[:_MOST_WORDS])


def _log_odds(evidence: dict[str, _Evidence], own: Stems, other: Stems) -> float:
    known = filter(None, map(evidence.get, own))
    return math.fsum(word.if_absent if word.partners.isdisjoint(other) else word.if_present for word in known)


def _evidence(own: Sequence[Stems], other: Sequence[Stems]) -> dict[str, _Evidence]:
    (words, occurs), (their_words, they_occur) = _occurrences(own), _occurrences(other)  # [words, pairs]
    if not (words and their_words):
        return {}
    counts, their_counts, evidence = np.diff(occurs.indptr), np.diff(they_occur.indptr), {}
    for start in range(0, len(words), _BLOCK):
        together = (occurs[start : start + _BLOCK] @ they_occur.T).toarray()
        for word, joint in enumerate(together, start):
            dice = 2 * joint / (counts[word] + their_counts) * (joint > 2)
            best = np.argsort(-dice, kind="stable")[:_PARTNERS]
            if not len(best := best[dice[best] >= max(_LEAST_DICE, dice[best[0]] / 4)]):
                continue
            has_partner = np.zeros(len(own), bool)
            for partner in best:
                has_partner[_row(they_occur, partner)] = True
            # Smoothed towards chance, so that a few lucky pairs prove little.
            chance = (has_partner.sum() + 1) / (len(own) + 2)
            paired = (has_partner[_row(occurs, word)].sum() + 4 * chance) / (counts[word] + 4)
            evidence[words[word]] = _Evidence(
                frozenset(their_words[partner] for partner in best),
                math.log(paired / chance),
                math.log((1 - paired) / (1 - chance)),
            )
    return evidence


def _row(matrix: Any, row: int) -> np.ndarray:
    return matrix.indices[matrix.indptr[row] : matrix.indptr[row + 1]]


def _occurrences(texts: Sequence[Stems]) -> tuple[list[str], Any]:
    from scipy.sparse import csr_array  # slow to import

    counts = Counter(word for text in texts for word in text)
    words = sorted(word for word, count in counts.items() if count >= _FEWEST_PAIRS)
    ids = {word: number for number, word in enumerate(words)}
    cells = np.array([(ids[w], n) for n, text in enumerate(texts) for w in text if w in ids], np.int32)
    rows, columns = cells.reshape(-1, 2).T
    return words, csr_array((np.ones(len(rows), np.int32), (rows, columns)), (len(words), len(texts)))
