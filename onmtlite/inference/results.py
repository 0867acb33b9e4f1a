"""What translating one line gives."""

import logging
from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import Enum

import numpy as np

from onmtlite.documents.formats.subtitles import TimedText

logger = logging.getLogger(__name__)

_LINES_NAMED = 10


class Remark(Enum):
    """Why a line deserves a look."""

    UNSPLIT = "several sentences in one input, of which a model may drop all but one; set -split_sentences."
    UNPROTECTED = (
        "a placeholder, tag, number or unknown character is lost, or the text is in capitals; set -protect."
    )
    PATCHED = "the model left out or changed a placeholder, number or term, which was put in."
    CARRIED_OVER = "words or symbols with characters that the model has never seen were copied."
    UNSPELT = "the model wanted a character or word that its vocabulary lacks."
    CUT = "cut at -max_length."


@dataclass
class Output:
    text: str = ""
    tokens: list[str] = field(default_factory=list)
    ids: list[int] = field(default_factory=list)  # as the model wrote them, before any -replace_unk
    log_prob: float = 0.0
    scored_tokens: int = 0  # that `log_prob` covers, </s> included
    token_log_probs: np.ndarray | None = None  # of a reference
    score: float = 0.0  # with the length and coverage penalties
    was_cut: bool = False
    fills_source: bool = False  # CTC, which took part in the search, had no position left for more
    attention: np.ndarray | None = None  # [tokens, S], if asked for
    alignment: np.ndarray | None = None  # likewise, from the layer and heads that give alignments

    @property
    def aligned_to(self) -> list[int]:
        """Each token's source position."""
        return [] if self.alignment is None else self.alignment.argmax(axis=1).tolist()

    @property
    def links(self) -> list[tuple[int, int]]:
        """Source and output positions, sorted."""
        return sorted((i, j) for j, i in enumerate(self.aligned_to))

    @property
    def written_links(self) -> str:
        return " ".join(f"{i}-{j}" for i, j in self.links)


@dataclass
class Result:
    source: list[str]  # its tokens without features, or its path
    outputs: list[Output]  # always `n_best`, best first
    gold: Output | None = None  # the reference, with the model's score for it
    unknown_in_source: int = 0
    fits: bool = True  # in memory and the model's positions; if not, its outputs are empty
    is_far_too_long: bool = False  # its source, beside those that the model was trained on
    mistyped_tag: str | None = None  # what starts its source like a tag, but is none of the model's
    picture: np.ndarray | None = None  # [C, H, W] of an image or spectrogram, if attention is asked for
    picture_rows: int = 1  # the rows of positions that the model cuts it into
    remarks: set[Remark] = field(default_factory=set)
    language: str = ""  # of a recording, as Whisper was told or found
    segments: list[TimedText] = field(default_factory=list)  # of one that it heard a window at a time


class LineNumbers:
    """How many lines a message is about, and the numbers of the first few."""

    def __init__(self, numbers: Iterable[int] = ()) -> None:
        self._count = 0
        self._first: list[int] = []
        for number in numbers:
            self.add(number)

    def add(self, number: int, applies: bool = True) -> None:
        self._count += applies
        if applies and len(self._first) < _LINES_NAMED:
            self._first.append(number)

    def __len__(self) -> int:
        return self._count

    def __str__(self) -> str:
        more = ", ..." if self._count > len(self._first) else ""
        return f"line{'s' if self._count > 1 else ''} {', '.join(map(str, self._first))}{more}"


class RemarkSummary:
    """One warning that names the lines of each remark."""

    def __init__(self) -> None:
        self._lines = {remark: LineNumbers() for remark in Remark}

    def add(self, number: int, remarks: Iterable[Remark]) -> None:
        for remark in remarks:
            self._lines[remark].add(number)

    def warn(self, name: str) -> None:
        if found := [f"\n  {lines}: {remark.value}" for remark, lines in self._lines.items() if lines]:
            logger.warning("Check these lines of %s:%s", name, "".join(found))
