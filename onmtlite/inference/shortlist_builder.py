"""Learning a shortlist from parallel text, by IBM model 1 (Brown et al. 1993)."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from pydantic import Field

from onmtlite.checkpoint.shortlist import Shortlist
from onmtlite.data.batching import BatchLimit
from onmtlite.data.prepared import Dataset
from onmtlite.options import Options

BATCH_SIZE = 32  # at which coverage is reported

_ROUNDS = 5
_CHUNK_PAIRS = 4000
_MOST_VALIDATION_PAIRS = 2000

Pair = tuple[np.ndarray, np.ndarray]  # the ids of a source's words and of its target


class ShortlistOptions(Options):
    """Shortlist."""

    shortlist_frequent: int = Field(
        300, ge=0, description="Always allow this many of the most frequent target tokens."
    )
    shortlist_threshold: float = Field(
        0.02,
        gt=0,
        le=1,
        description="A source token allows the tokens that translate it at least this share of the time.",
    )
    shortlist_pairs: int = Field(
        200_000, gt=0, description="Learn from at most this many training pairs, evenly spaced."
    )


@dataclass
class _Links:
    """Every way in which a target token of some pairs may translate a token of its source."""

    entries: np.ndarray  # of each link, in the translation table; a target token's links are adjacent
    counts: np.ndarray  # of each target token's links

    def expected(self, table: np.ndarray) -> np.ndarray:
        """How often each entry of the table is used, if its probabilities are right."""
        weights = table[self.entries]
        totals = np.add.reduceat(weights, self.counts.cumsum() - self.counts)
        return np.bincount(self.entries, weights / totals.repeat(self.counts), len(table))


def build_shortlist(train: Dataset, options: ShortlistOptions) -> Shortlist:
    src, tgt = train.lexicon.sides["src"], train.lexicon.tgt
    pairs, size = _sample(train, options.shortlist_pairs), len(tgt.vocab)
    source_counts = np.bincount(
        np.concatenate([np.unique(ids) for ids, _ in pairs]), minlength=len(src.vocab)
    )
    target_counts = np.bincount(np.concatenate([ids for _, ids in pairs]), minlength=size)
    target_counts[list(tgt.vocab.reserved)] = 0
    frequent = (-target_counts).argsort(kind="stable")[: options.shortlist_frequent]
    frequent = frequent[target_counts[frequent] > 0]

    sources, targets, uses = expected_translations(pairs, size, src.vocab.specials.pad)
    likely = uses >= options.shortlist_threshold * source_counts[sources]
    # Names and numbers pass through unchanged, however seldom they were seen.
    same_spelling = np.array(tgt.vocab.encode(src.vocab.tokens))
    keys = np.union1d((sources * size + targets)[likely], np.arange(len(src.vocab)) * size + same_spelling)
    sources, targets = np.divmod(keys, size)
    kept = ~np.isin(sources, list(src.vocab.reserved)) & ~np.isin(targets, [*tgt.vocab.reserved, *frequent])
    offsets = sources[kept].searchsorted(np.arange(len(src.vocab) + 1))
    return Shortlist(frequent.astype(np.int32), offsets.astype(np.int64), targets[kept].astype(np.int32))


def expected_translations(
    pairs: Sequence[Pair], size: int, null: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each source and target token that meet, and how often the one is translated by the other.

    `null`, an id that no text holds, is the source of target tokens that translate nothing.
    """
    chunks = [
        _link(pairs[start : start + _CHUNK_PAIRS], size, null) for start in range(0, len(pairs), _CHUNK_PAIRS)
    ]
    keys = np.unique(np.concatenate([own_keys for own_keys, _ in chunks]))
    for own_keys, links in chunks:
        links.entries = keys.searchsorted(own_keys).astype(np.int32)[links.entries]
    sources, targets = np.divmod(keys, size)
    table = np.ones(len(keys))
    for _ in range(_ROUNDS):
        uses = np.zeros(len(keys))
        for _, links in chunks:
            uses += links.expected(table)
        table = uses / np.bincount(sources, uses)[sources]
    return sources, targets, uses


def coverage(shortlist: Shortlist, valid: Dataset) -> tuple[float, float]:
    """The mean number of candidates for a batch, and the share of reference tokens among them."""
    pairs = _sample(valid, _MOST_VALIDATION_PAIRS)
    lengths = np.array([len(source) for source, _ in pairs])
    ranked = lengths.argsort(kind="stable")
    sizes, hits = [], []
    for batch in BatchLimit(BATCH_SIZE, "sents").cut(ranked, lengths[ranked]):
        sources, targets = (np.concatenate([pairs[number][side] for number in batch]) for side in (0, 1))
        candidates = np.union1d(shortlist.candidates(sources), list(valid.lexicon.tgt.vocab.reserved))
        sizes.append(len(candidates))
        hits.append(np.isin(targets, candidates))
    return float(np.mean(sizes)), float(np.concatenate(hits).mean())


def _sample(data: Dataset, most: int) -> list[Pair]:
    size, pairs = len(data.lexicon.tgt.vocab), []
    for number in np.linspace(0, len(data), min(most, len(data)), endpoint=False).astype(int).tolist():
        example = data[number]
        target = np.array(example.tgt, np.int64)
        pairs.append((example.word_ids, np.where(target < size, target, data.lexicon.tgt.vocab.specials.unk)))
    return pairs


def _link(pairs: Sequence[Pair], size: int, null: int) -> tuple[np.ndarray, _Links]:
    """The distinct keys `source × size + target` of these pairs, and their links as entries among those."""
    grids = [target[:, None] + np.append(np.unique(source), null) * size for source, target in pairs]
    keys, entries = np.unique(np.concatenate([grid.ravel() for grid in grids]), return_inverse=True)
    counts = np.repeat([grid.shape[1] for grid in grids], [len(grid) for grid in grids])
    return keys, _Links(entries.astype(np.int32), counts)
