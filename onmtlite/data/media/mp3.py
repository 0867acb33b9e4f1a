"""Making an MP3 file whole for libsndfile.

It trusts the length in the first frame, or guesses one from that frame's bit rate, and reads no further. So
it would lose the end of joined files and of many with a variable rate. Its decoder also prints notes on any
bytes between frames.
"""

import re
from dataclasses import dataclass
from functools import lru_cache
from os import SEEK_END
from typing import IO, NamedTuple

from onmtlite.data.media.source import require_length
from onmtlite.errors import BadLine

_SYNC = re.compile(rb"\xff[\xe2\xe3\xf2\xf3\xfa\xfb]|ID3[\2-\4]")  # a frame of layer III, or a tag
_RATES = {3: (44100, 48000, 32000), 2: (22050, 24000, 16000), 0: (11025, 12000, 8000)}  # by MPEG version
_KILOBITS = (32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320)
_LOW_KILOBITS = (8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160)  # for rates below 32 kHz
_BLOCK = 1 << 16
_CONFIRMING = 3  # frames in a row, as other bytes can look like one
_MOST_SEARCHES = 10_000  # for the next frame, in one file


class _Frame(NamedTuple):
    size: int
    rate: int
    is_mono: bool

    @property
    def seconds(self) -> float:
        return (1152 if self.rate >= 32000 else 576) / self.rate

    @property
    def tag_place(self) -> int:
        """After the header and the side information."""
        return 4 + ((32, 17) if self.rate >= 32000 else (17, 9))[self.is_mono]


@dataclass
class Mp3Frames:
    header: bytes  # of the first
    runs: list[range]  # their bytes in the file
    count: int
    stated: int | None  # the count that the file gives

    @property
    def is_whole(self) -> bool:
        return len(self.runs) == 1 and self.stated == self.count

    def copy(self, file: IO[bytes], output: IO[bytes]) -> None:
        """Nothing but the frames, after a silent one that gives their count."""
        header = bytes([0xFF, self.header[1] | 1, 0x90 | self.header[2] & 0x0C, self.header[3]])
        frame = _frame(header)
        assert frame
        tag = b"Xing" + (1).to_bytes(4, "big") + self.count.to_bytes(4, "big")
        output.write((header.ljust(frame.tag_place, b"\0") + tag).ljust(frame.size, b"\0"))
        for run in self.runs:
            file.seek(run.start)
            output.writelines(file.read(min(_BLOCK, run.stop - place)) for place in run[::_BLOCK])
        output.seek(0)


def mp3_frames(file: IO[bytes], name: str) -> Mp3Frames | None:
    """None for a file of another kind."""
    size, place = file.seek(0, SEEK_END), _tag_size(_read(file, 0, 10))
    if _read(file, place, 4).strip(b".").isalnum():  # as RIFF, fLaC and OggS
        return None
    runs, count, first = list[range](), 0, None
    for _ in range(_MOST_SEARCHES):
        start = place
        if _starts_run(file, place):
            while (frame := _frame(_read(file, place, 4))) and place + frame.size <= size:
                if frame[1:] != (first := first or frame)[1:]:
                    raise BadLine(f"{name} changes its sample rate or its channels midway.")
                place, count = place + frame.size, count + 1
        if place > start:
            runs.append(range(start, place))
        elif (place := _next_candidate(file, place, size)) >= size:
            break
    if not first:
        return None
    if place < size:
        raise BadLine(f"{name} is damaged in too many places.")
    content = _read(file, runs[0].start, first.size)
    tag, stated = content[first.tag_place :], None
    if tag.startswith((b"Xing", b"Info")) and len(tag) >= 12:
        runs[0], count = runs[0][first.size :], count - 1
        stated = int.from_bytes(tag[8:12], "big") if tag[7] & 1 else None
    require_length(name, count * first.seconds, (stated or 0) * first.seconds)
    return Mp3Frames(content[:4], runs, count, stated)


def _read(file: IO[bytes], place: int, size: int) -> bytes:
    file.seek(place)
    return file.read(size)


@lru_cache(maxsize=1024)
def _frame(header: bytes) -> _Frame | None:
    if len(header) < 4 or not _SYNC.match(header[:2]):
        return None
    bit_rate, rate_index = header[2] >> 4, header[2] >> 2 & 3
    if bit_rate in (0, 15) or rate_index == 3:
        return None
    rate = _RATES[header[1] >> 3 & 3][rate_index]
    factor, kilobits = (144_000, _KILOBITS) if rate >= 32000 else (72_000, _LOW_KILOBITS)
    return _Frame(factor * kilobits[bit_rate - 1] // rate + (header[2] >> 1 & 1), rate, header[3] >= 0xC0)


def _tag_size(start: bytes) -> int:
    """Of the ID3 tag that begins so, which may hold a picture."""
    if len(start) < 10 or not start.startswith(b"ID3") or max(start[6:10]) > 127:
        return 0
    return 10 + sum(byte << 7 * power for power, byte in enumerate(reversed(start[6:10])))


def _starts_run(file: IO[bytes], place: int) -> bool:
    kinds = set()
    for _ in range(_CONFIRMING):
        if not (frame := _frame(_read(file, place, 4))):
            return False
        kinds.add(frame[1:])
        place += frame.size
    return len(kinds) == 1


def _next_candidate(file: IO[bytes], place: int, size: int) -> int:
    place += _tag_size(_read(file, place, 10)) or 1
    while place < size:
        if found := _SYNC.search(_read(file, place, 1024 + 3)):
            return place + found.start()
        place += 1024
    return size
