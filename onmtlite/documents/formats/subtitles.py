"""Subtitles: translating SubRip, and writing SubRip or WebVTT for a transcript.

The cues of one sentence are translated together, and share its translation by length.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import timedelta
from html import escape
from itertools import accumulate, chain, repeat
from typing import Literal, NamedTuple

import regex

from onmtlite import registry
from onmtlite.documents.formats.base import DecodedText, Document, FileFormat, Segment, Translated
from onmtlite.documents.sentences import UNSPACED
from onmtlite.documents.spans import blanked, find_spans
from onmtlite.errors import UserError, require_extra

_MOST_CUES = 4  # that are translated together
_LONGEST_PAUSE = timedelta(seconds=1.5)
_CLAUSE_BONUS = 12  # characters by which a cut may stray in order to fall after punctuation
_ENDS_SENTENCE = regex.compile(r"""[\p{Sentence_Terminal}…)\]♪]["'”»]?$""")
_STARTS_TURN = re.compile(r"[-–(\[♪]")
_GAP = regex.compile(rf" +|(?<=[{UNSPACED}，。、])(?=\p{{L}})")


@dataclass(frozen=True)
class TimedText:
    """What is said between two times of a recording, in seconds."""

    start: float
    end: float
    text: str


def written_subtitles(segments: Iterable[TimedText], style: Literal["srt", "vtt"]) -> Iterator[str]:
    """A cue at a time."""
    if style == "vtt":
        yield "WEBVTT\n\n"
    for number, segment in enumerate(segments, 1):
        times, text = f"{_clock(segment.start)} --> {_clock(segment.end)}", " ".join(segment.text.split())
        if style == "vtt":
            yield f"{times}\n{escape(text, quote=False)}\n\n"
        else:  # it has no way to escape an arrow
            yield f"{number}\n{times.replace('.', ',')}\n{text.replace('-->', '→')}\n\n"


def _clock(seconds: float) -> str:
    minutes, milliseconds = divmod(round(1000 * seconds), 60_000)
    return f"{minutes // 60:02}:{minutes % 60:02}:{milliseconds / 1000:06.3f}"


class _Cue(NamedTuple):
    line: int
    start: int  # of its text, in the file's
    text: str
    shown: timedelta
    hidden: timedelta


@registry.formats.register("srt")
class SubRip(FileFormat):
    suffixes = (".srt",)

    def parse(self, content: bytes, name: str) -> Document:
        file = DecodedText.of(content, name)
        groups = list(_sentences(list(_cues(file.text, name))))
        segments = [
            Segment(group[0].line, " ".join(_unwrapped(cue.text) for cue in group)) for group in groups
        ]

        def write(translations: Sequence[Translated]) -> bytes:
            edits = []
            for group, segment, new in zip(groups, segments, translations, strict=True):
                if new.text.strip() and new.text != segment.text:  # an empty cue would end at its timestamp
                    parts = _divided(new.text, [len(cue.text) for cue in group])
                    # With too few words, the last part stays on the screen.
                    for cue, text in zip(group, chain(parts, repeat(parts[-1])), strict=False):
                        if "\n" not in text:
                            text = "\n".join(_divided(text, [1] * (cue.text.count("\n") + 1)))
                        edits.append((cue.start, cue.start + len(cue.text), re.sub(r"\n\s*\n", "\n", text)))
            return file.spliced(edits)

        return Document(segments, write)


def _cues(text: str, name: str) -> Iterator[_Cue]:
    require_extra("srt", "documents")
    import srt

    line, done = 1, 0
    for block in re.finditer(r"(?:.*\S.*\n?)+", text):
        line, done = line + text.count("\n", done, block.start()), block.start()
        try:
            subtitles = list(srt.parse(block[0].rstrip() + "\n"))
        except srt.SRTParseError:
            subtitles = []
        if len(subtitles) != 1 or block[0].count("-->") > 1:
            raise UserError(
                f"{name}:{line}: expected a cue: a number, a line such as 00:00:01,000 --> 00:00:02,500, "
                "its text, and a blank line."
            )
        if words := subtitles[0].content.strip():
            yield _Cue(
                line, block.start() + block[0].rindex(words), words, subtitles[0].start, subtitles[0].end
            )


def _unwrapped(text: str) -> str:
    """Only a new speaker's line stays apart."""
    return re.sub(r" *\n(?![-–]) *", " ", text)


def _sentences(cues: Sequence[_Cue]) -> Iterator[list[_Cue]]:
    group: list[_Cue] = []
    for cue in cues:
        if group and (len(group) == _MOST_CUES or not _continues(group[-1], cue)):
            yield group
            group = []
        group.append(cue)
    if group:
        yield group


def _continues(before: _Cue, cue: _Cue) -> bool:
    is_plain = not any(find_spans(own.text) or "\n" in _unwrapped(own.text) for own in (before, cue))
    is_new = _ENDS_SENTENCE.search(before.text) or _STARTS_TURN.match(cue.text)
    return is_plain and not is_new and cue.shown - before.hidden <= _LONGEST_PAUSE


def _divided(text: str, shares: Sequence[int]) -> list[str]:
    """Between words, in about these proportions. With too few words, there are fewer parts."""
    text = text.strip()
    gaps = [gap.span() for gap in _GAP.finditer(blanked(text, find_spans(text)))]
    parts, done = [], 0
    for number, reached in enumerate(accumulate(shares[:-1]), 2):
        choices = gaps[: max(len(gaps) - (len(shares) - number), 1)]  # the later parts need words too
        if choices:
            ideal = len(text) * reached / sum(shares)
            bonus = min(_CLAUSE_BONUS, len(text) / 6)
            cut = min(
                choices, key=lambda gap: abs(gap[0] - ideal) - bonus * (text[gap[0] - 1] in ",.;:!?，。、")
            )
            parts.append(text[done : cut[0]])
            done, gaps = cut[1], gaps[gaps.index(cut) + 1 :]
    return [*parts, text[done:]]
