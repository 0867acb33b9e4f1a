"""Which pairs of the training corpora are cleaned away or changed, and which are held out for validation."""

import logging
from array import array
from collections.abc import Iterator, Sequence
from functools import cache, cached_property, partial
from itertools import pairwise, repeat
from random import Random
from typing import Any

import numpy as np
from pydantic import Field
from xxhash import xxh3_64_intdigest

from onmtlite.data.corpora.pipeline import Pipeline, Row
from onmtlite.data.subword import reservoir_sample
from onmtlite.data.transforms.base import PairCheck, PairContext, PairEdit, PairEditor, PairFilter
from onmtlite.data.transforms.cleaning import SHARED_SOURCE, text_hash
from onmtlite.errors import UserError
from onmtlite.io.files import is_stream
from onmtlite.options import Config, Options
from onmtlite.registry import transforms

logger = logging.getLogger(__name__)

SAMPLE_PAIRS = 50_000  # of each corpus, for filters to learn from
_KEPT, _HELD_OUT = 0, 1  # any other verdict is a reason's number


class HoldOutOptions(Options):
    """Validation data taken from the training data."""

    valid_size: float = Field(
        0,
        ge=0,
        allow_inf_nan=False,
        description="Without validation data: hold out about so many pairs, or below 1, this share of them.",
    )
    valid_max_share: float = Field(
        1, gt=0, le=1, description="But no more than this share of a small corpus."
    )
    valid_by: str | None = Field(
        None,
        description="With -valid_size: hold out whole groups of pairs by this column, such as speaker.",
    )

    def idle(self) -> set[str]:
        return set() if self.valid_size else {"valid_max_share", "valid_by"}


class Selection:
    """One pass, when rows are first asked for, gives each of them a verdict of one byte."""

    def __init__(
        self,
        train: Sequence[Pipeline],
        valid: Sequence[Pipeline],
        hold_out: HoldOutOptions | None,
        config: Config,
    ) -> None:
        if piped := [path for own in (*train, *valid) for path in own.files if is_stream(path)]:
            raise UserError(f"Cleaning and -valid_size read the text twice, so {piped[0]} must be a file.")
        self._train, self._valid, self._hold_out = train, valid, hold_out
        self._choices = {
            own.name: [transforms.choose(name, config) for name in own.pair_transform_names] for own in train
        }
        self._reasons = {"kept": _KEPT, "held out": _HELD_OUT}

    def __getstate__(self) -> dict[str, Any]:
        """Workers are sent rows that are changed already, and an edit may be a closure."""
        return {name: value for name, value in vars(self).items() if name != "_edits"}

    def training_rows(self, place: int, rows: Iterator[Row]) -> Iterator[Row]:
        verdicts, reasons = self._verdicts[place], list(self._reasons)
        edits = self._edits[self._train[place].name]
        for (number, row), verdict in zip(rows, verdicts, strict=False):
            if verdict == _KEPT:
                for edit in () if isinstance(row, str) else edits:
                    row = (*edit(*row[:2]), *row[2:])
                yield number, row
            elif verdict != _HELD_OUT:
                yield number, reasons[verdict]

    def validation_rows(self, place: int, rows: Iterator[Row]) -> Iterator[Row]:
        return (
            row for row, verdict in zip(rows, self._verdicts[place], strict=False) if verdict == _HELD_OUT
        )

    @cached_property
    def _verdicts(self) -> list[bytes]:
        checks = {name: self._checks(name) for name in self._choices}
        verdicts, ends = bytearray(), [0]
        usable, sources, groups = array("q"), array("Q"), array("Q")  # of the pairs that could be held out
        for own in self._train:
            for (_, row), group in zip(own.all_rows(), self._groups(own), strict=False):
                reason = None
                if not isinstance(row, str) and row[0].strip() and row[1].strip():
                    reason = next(filter(None, (check(*row[:2]) for check in checks[own.name])), None)
                    if self._hold_out and not reason:
                        usable.append(len(verdicts))
                        sources.append(text_hash(row[0]))
                        groups.append(
                            sources[-1] if group is None else xxh3_64_intdigest(group.strip().encode())
                        )
                verdicts.append(self._number(reason) if reason else _KEPT)
            ends.append(len(verdicts))
        if self._hold_out and usable:
            held, hashes = self._held_out(np.asarray(groups), self._hold_out), np.asarray(sources)
            marks, places = np.frombuffer(verdicts, np.uint8), np.asarray(usable)
            marks[places[np.isin(hashes, hashes[held])]] = self._number(SHARED_SOURCE)
            marks[places[held]] = _HELD_OUT
        return [bytes(verdicts[start:end]) for start, end in pairwise(ends)]

    def _number(self, reason: str) -> int:
        return self._reasons.setdefault(reason, len(self._reasons))

    def _checks(self, name: str) -> list[PairCheck]:
        context, choices = self._context(name), self._choices[name]
        filters = [own for own in choices if issubclass(own.component, PairFilter)]
        return [own.component.check(own.options, context) for own in filters]

    @cached_property
    def _edits(self) -> dict[str, list[PairEdit]]:
        return {
            name: [
                own.component.edit(own.options, self._context(name))
                for own in choices
                if issubclass(own.component, PairEditor)
            ]
            for name, choices in self._choices.items()
        }

    def _context(self, name: str) -> PairContext:
        """The files of -train_src that share a name are one corpus."""
        parts = [own for own in self._train if own.name == name]
        text = parts[0].sides[0].options
        return PairContext(
            cache(partial(_sample, parts)),
            lambda: (line for own in self._valid for line in own.lines(0)),
            lambda path: text.side(path, 0).lines(),
        )

    def _groups(self, pipeline: Pipeline) -> Iterator[str | None]:
        if not (column := self._hold_out and self._hold_out.valid_by):
            return repeat(None)
        if not (records := pipeline.sides[0].records):
            raise UserError(f"-valid_by needs named columns, and {pipeline.sides[0]} is not read by them.")
        return records.column("-valid_by", column)

    def _held_out(self, groups: np.ndarray, options: HoldOutOptions) -> np.ndarray:
        """Groups go in the order of their hashes, so the choice depends on no seed and no order of lines."""
        size = options.valid_size if options.valid_size >= 1 else options.valid_size * len(groups)
        size = max(round(min(size, options.valid_max_share * len(groups))), 1)
        hashes, counts = np.unique(groups, return_counts=True)
        order = np.argsort(counts > size, kind="stable")  # one frequent source must not be the whole set
        taken = int(counts[order].cumsum().searchsorted(size)) + 1
        if taken >= len(hashes):
            kind = f"values of {options.valid_by}" if options.valid_by else "sources"
            raise UserError(
                f"-valid_size {options.valid_size:g} leaves nothing to train on: the {len(groups)} pairs "
                f"have {len(hashes)} different {kind}. Lower it, or give -valid_size 0."
            )
        held = np.isin(groups, hashes[order[:taken]])
        whole = f", those with {taken} of the {len(hashes)} values of {options.valid_by}"
        logger.info(
            f"Holding out {held.sum()} of {len(held)} pairs for validation{whole * bool(options.valid_by)}."
        )
        return held


def _sample(parts: Sequence[Pipeline]) -> list[tuple[str, str]]:
    rows = (row for own in parts for _, row in own.all_rows() if not isinstance(row, str))
    joined = (f"{row[0]}\0{row[1]}" for row in rows if row[0].strip() and row[1].strip())  # no text holds NUL
    halves = (pair.partition("\0") for pair in reservoir_sample(joined, SAMPLE_PAIRS, Random(0)))
    return [(src, tgt) for src, _, tgt in halves]
