"""Subword regularisation (Kudo 2018) and BPE dropout (Provilkov et al. 2020) for SentencePiece models.

The library's own sampler salts its seed in each process, so a resumed run would not repeat.
"""

import math
from bisect import bisect
from collections.abc import Iterator
from functools import lru_cache
from itertools import accumulate, chain, pairwise
from random import Random

import numpy as np
from sentencepiece import SentencePieceProcessor

from onmtlite.data.subword import WORD_MARK, parse_model

_CACHED_WORDS = 50_000

# Of the subwords that end at one position: where each starts, and their cumulative weights.
Arrivals = tuple[list[int], list[float]]


class SubwordSampler:
    def __init__(self, processor: SentencePieceProcessor, nbest: int, alpha: float) -> None:
        proto = parse_model(processor.serialized_model_proto())
        self._processor, self._nbest, self._alpha = processor, nbest, alpha
        self._is_bpe = proto.trainer_spec.model_type == proto.trainer_spec.BPE
        self._is_unigram = proto.trainer_spec.model_type == proto.trainer_spec.UNIGRAM
        self._scores = {
            subword.piece: subword.score for subword in proto.pieces if subword.type == subword.NORMAL
        }
        self._score_of_id = np.array([subword.score for subword in proto.pieces])
        self._longest = max(map(len, self._scores))
        self._lattice_of = lru_cache(_CACHED_WORDS)(self._lattice)

    def sample(self, text: str, random: Random) -> list[str]:
        if self._is_unigram and self._nbest > 1:
            return self._among_best(text, random)
        best, split = (
            self._processor.encode(text, out_type=str),
            self._merged if self._is_bpe else self._walked,
        )
        if not (self._is_unigram or self._is_bpe):
            return best
        subwords = []
        for run in self._runs(best):
            subwords += split(run, random) if isinstance(run, str) else run
        return subwords

    def _runs(self, subwords: list[str]) -> Iterator[str | list[str]]:
        """Words to split anew, and as lists the subwords that must stay: unknown, user-defined or bytes."""
        word = ""
        for subword in subwords:
            is_plain = subword in self._scores
            if word and (subword[0] == WORD_MARK or not is_plain):
                yield word
                word = ""
            if is_plain:
                word += subword
            else:
                yield [subword]
        if word:
            yield word

    def _among_best(self, text: str, random: Random) -> list[str]:
        splits = self._processor.nbest_encode(text, nbest_size=self._nbest)
        if len(splits) < 2 or self._processor.unk_id() in splits[0]:  # an id would lose an unknown's spelling
            return self._processor.encode(text, out_type=str)
        starts = list(accumulate(map(len, splits[:-1]), initial=0))
        scores = np.add.reduceat(self._score_of_id[np.fromiter(chain(*splits), int)], starts)
        (ids,) = random.choices(splits, np.exp(self._alpha * (scores - scores.max())).tolist())
        return self._processor.id_to_piece(ids)

    def _merged(self, word: str, random: Random) -> list[str]:
        """BPE, where each merge is passed over with probability alpha."""
        score, never, subwords = self._scores.get, -math.inf, list(word)
        merges = [score(left + right, never) for left, right in pairwise(subwords)]
        while merges and (best := max(merges)) > never:
            place = merges.index(best)
            if random.random() < self._alpha:
                merges[place] = never
                continue
            subwords[place] += subwords.pop(place + 1)
            del merges[place]
            if place:
                merges[place - 1] = score(subwords[place - 1] + subwords[place], never)
            if place < len(merges):
                merges[place] = score(subwords[place] + subwords[place + 1], never)
        return subwords

    def _walked(self, word: str, random: Random) -> list[str]:
        """One of all splits, in proportion to its probability to the power alpha."""
        lattice, end, subwords = self._lattice_of(word), len(word), []
        while end:
            starts, shares = lattice[end]
            start = starts[bisect(shares, random.random() * shares[-1], hi=len(starts) - 1)]
            subwords.append(word[start:end])
            end = start
        return subwords[::-1]

    def _lattice(self, word: str) -> dict[int, Arrivals]:
        totals, lattice = {0: 0.0}, {}  # the logarithm of the weight of all splits up to a position
        for end in range(1, len(word) + 1):
            weights = {
                start: totals[start] + self._alpha * self._scores[word[start:end]]
                for start in range(max(end - self._longest, 0), end)
                if start in totals and word[start:end] in self._scores
            }
            if weights:
                top = max(weights.values())
                shares = list(accumulate(math.exp(weight - top) for weight in weights.values()))
                totals[end], lattice[end] = top + math.log(shares[-1]), (list(weights), shares)
        return lattice
