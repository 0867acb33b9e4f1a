"""What is counted while corpora are read, and how the user is told."""

import logging
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

import numpy as np

from onmtlite.data.corpora.chunks import Chunk, token_table
from onmtlite.data.corpora.pipeline import EMPTY_SIDE, Pipeline
from onmtlite.data.lexicon import Lexicon
from onmtlite.data.shards import SIDES, Sequences, count_into, counted_tokens
from onmtlite.errors import UserError

logger = logging.getLogger(__name__)

LARGE_SHARE = 0.1  # of dropped pairs or unknown tokens, which is then a warning

Note = tuple[int, str]  # a log level and a message


class CorpusStats:
    """Of the training corpora, or of the validation set. Pairs are counted for each corpus's name."""

    def __init__(self, split: str, table: dict[str, int] | None = None) -> None:
        self.split, self.seen = split, 0
        self.table = token_table() if table is None else table  # every token that was kept
        self._kept: Counter[str] = Counter()
        self._dropped: dict[str, Counter[str]] = defaultdict(Counter)
        self._truncated: dict[str, Counter[str]] = defaultdict(Counter)
        self._leaked: set[int] = set()
        self._hides_empty = False
        self._token_counts = {side: np.zeros(0, np.int64) for side in SIDES}
        self._length_counts = {side: np.zeros(0, np.int64) for side in SIDES}

    def add(self, pipeline: Pipeline, chunk: Chunk) -> dict[str, Sequences]:
        """Returns the chunk's columns, with the ids of `table`."""
        self.seen += len(chunk.line_numbers) + chunk.dropped.total()
        self._kept[pipeline.name] += len(chunk.line_numbers)
        self._dropped[pipeline.name] += chunk.dropped
        self._truncated[pipeline.name] += chunk.truncated
        self._leaked |= chunk.leaked
        self._hides_empty = pipeline.options.skip_empty_level == "silent"
        columns = chunk.columns(self.table)
        for side in SIDES:
            lengths = columns["width"].ids if side == "src" and "width" in columns else columns[side].lengths
            self._token_counts[side] = count_into(self._token_counts[side], columns[side].ids)
            self._length_counts[side] = count_into(self._length_counts[side], lengths)
        return columns

    def token_counts(self) -> dict[str, Counter[str]]:
        tokens = list(self.table)
        return {side: counted_tokens(counts, tokens) for side, counts in self._token_counts.items()}

    def require_pairs(self) -> None:
        if not self._kept.total():
            reasons = ", ".join(_reasons(sum(self._dropped.values(), Counter())))
            cause = f"dropped {reasons}" if reasons else "the files are empty"
            raise UserError(f"No {self.split} pair is left: {cause}.")

    def pair_notes(self) -> Iterator[Note]:
        for name, kept in self._kept.items():
            dropped = self._dropped[name].copy()
            seen = kept + dropped.total()
            yield logging.INFO, f"{name}: kept {kept} of {seen} pairs"
            if self._hides_empty:
                del dropped[EMPTY_SIDE]
            for reason in _reasons(dropped):
                level = logging.WARNING if reason.endswith(EMPTY_SIDE) else logging.INFO
                yield level, f"{name}: dropped {reason}"
            for side, count in self._truncated[name].items():
                yield logging.INFO, f"{name}: cut {count} at -{side}_seq_length_trunc"
            if dropped and (share := dropped.total() / seen) >= LARGE_SHARE:
                yield (
                    logging.WARNING,
                    f"{share:.0%} of the {name} pairs were dropped, {_reasons(dropped)[0]}.",
                )

    def leak_notes(self) -> Iterator[Note]:
        if self._leaked:
            yield (
                logging.WARNING,
                f"The training data holds {len(self._leaked)} of the validation pairs, such as that on line "
                f"{min(self._leaked)} of the validation set, so validation scores will look too good.",
            )

    def token_notes(self, lexicon: Lexicon) -> Iterator[Note]:
        kept, tokens = self._kept.total(), list(self.table)
        for side in SIDES:
            counts, lengths = self._token_counts[side], self._length_counts[side]
            median, high = lengths.cumsum().searchsorted([0.5 * kept, 0.95 * kept])
            mean, longest = lengths @ np.arange(len(lengths)) / kept, len(lengths) - 1
            spread = f"length mean {mean:.1f}, median {median}, 95th percentile {high}, longest {longest}"
            if not (text := lexicon.sides.get(side)):
                yield logging.INFO, f"{self.split} {side}: {kept} files; in columns or frames, {spread}"
                continue
            ids = np.array(text.vocab.encode(text.words(tokens[: len(counts)])))
            unknown = counts[ids == text.vocab.specials.unk].sum() / counts.sum()
            yield logging.INFO, f"{self.split} {side}: {counts.sum()} tokens, {unknown:.2%} unknown; {spread}"
            if unknown >= LARGE_SHARE and not lexicon.is_pretrained:
                yield (
                    logging.WARNING,
                    f"{unknown:.0%} of the {self.split} {side} tokens are unknown; "
                    f"try -subword bpe, -copy_attn or a larger -{side}_vocab_size.",
                )


def log_notes(notes: Iterable[Note]) -> list[Note]:
    logged = list(notes)
    for level, message in logged:
        logger.log(level, message)
    return logged


def _reasons(dropped: Counter[str]) -> list[str]:
    return [f"{count} with {reason}" for reason, count in dropped.most_common()]
