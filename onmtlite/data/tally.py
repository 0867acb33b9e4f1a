"""What preprocess counts about a split, and how it tells the user."""

import logging
from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from onmtlite.data.encoding import Chunk
from onmtlite.data.lexicon import Lexicon, Side
from onmtlite.data.shards import SIDES, Sequences
from onmtlite.errors import UserError
from onmtlite.vocab import UNK

logger = logging.getLogger(__name__)

_LARGE_SHARE = 0.1


class Tally:
    def __init__(self, split: str) -> None:
        self.split = split
        self.kept = 0
        self._dropped: Counter[str] = Counter()
        self._truncated: Counter[str] = Counter()
        self._token_counts = {side: np.zeros(0, np.int64) for side in SIDES}
        self._length_counts = {side: np.zeros(0, np.int64) for side in SIDES}

    @property
    def seen(self) -> int:
        return self.kept + self._dropped.total()

    def add(self, chunk: Chunk, sides: Mapping[str, Sequences]) -> None:
        self.kept += len(chunk.line_numbers)
        self._dropped += chunk.dropped
        self._truncated += chunk.truncated
        for side, sequences in sides.items():
            self._token_counts[side] = _count_into(self._token_counts[side], sequences.ids)
            widths = chunk.numbers.get("width") if side == "src" else None
            self._length_counts[side] = _count_into(
                self._length_counts[side], widths.ids if widths else sequences.lengths
            )

    def token_counts(self, side: str, tokens: Sequence[str]) -> Counter[str]:
        counts = self._token_counts[side]
        return Counter({tokens[index]: int(counts[index]) for index in np.flatnonzero(counts).tolist()})

    def report_pairs(self) -> None:
        reasons = [f"{count} with {reason}" for reason, count in self._dropped.most_common()]
        if not self.kept:
            cause = f"dropped {', '.join(reasons)}" if reasons else "the files are empty"
            raise UserError(f"No {self.split} pair is left: {cause}.")
        logger.info("%s: kept %d of %d pairs", self.split, self.kept, self.seen)
        for reason in reasons:
            logger.info(" * dropped %s", reason)
        for side, count in self._truncated.items():
            logger.info(" * cut %d at -%s_seq_length_trunc", count, side)
        if (share := 1 - self.kept / self.seen) >= _LARGE_SHARE:
            logger.warning("%.0f%% of the %s pairs were dropped, %s.", 100 * share, self.split, reasons[0])

    def report_tokens(self, lexicon: Lexicon, tokens: Sequence[str]) -> None:
        for side, text in zip(SIDES, (lexicon.src, lexicon.tgt), strict=True):
            counts, lengths = self._token_counts[side], self._length_counts[side]
            median, high = lengths.cumsum().searchsorted([0.5 * self.kept, 0.95 * self.kept])
            mean = lengths @ np.arange(len(lengths)) / self.kept
            spread = (
                f"length mean {mean:.1f}, median {median}, 95th percentile {high}, longest {len(lengths) - 1}"
            )
            if not isinstance(text, Side):
                logger.info(f"{self.split} {side}: {self.kept} files; in columns or frames, {spread}")
                continue
            unknown = np.array(text.vocab.encode(text.words(tokens[: len(counts)]))) == UNK
            unknown_share = counts[unknown].sum() / counts.sum()
            logger.info(f"{self.split} {side}: {counts.sum()} tokens, {unknown_share:.2%} unknown; {spread}")
            if unknown_share >= _LARGE_SHARE:
                logger.warning(
                    f"{unknown_share:.0%} of the {self.split} {side} tokens are unknown; "
                    f"try -subword bpe, -copy_attn or a larger -{side}_vocab_size."
                )


def _count_into(counts: np.ndarray, values: np.ndarray) -> np.ndarray:
    size = int(values.max(initial=-1)) + 1
    if size > len(counts):
        counts = np.pad(counts, (0, size - len(counts)))
    np.add.at(counts, values, 1)
    return counts
