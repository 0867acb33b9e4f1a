"""The sound of M4A, WebM and video files, which libsndfile lacks. FFmpeg reads it, through PyAV."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from importlib.util import find_spec
from itertools import chain
from typing import IO, Any, Literal

import numpy as np

from onmtlite.data.media.source import require_length
from onmtlite.errors import BadLine

# FFmpeg is told the format, as some that it would detect, such as playlists, open other files and URLs.
_FORMATS = {
    "mov": re.compile(rb"....ftyp", re.DOTALL),
    "matroska": re.compile(rb"\x1a\x45\xdf\xa3"),
    "asf": re.compile(rb"\x30\x26\xb2\x75"),
    "aac": re.compile(rb"\xff[\xf0\xf1\xf8\xf9]"),
}


def container_format(start: bytes) -> str | None:
    return next((name for name, pattern in _FORMATS.items() if pattern.match(start)), None)


@contextmanager
def open_container(file: IO[bytes], name: str, format: str) -> Iterator["ContainerSound"]:
    """What FFmpeg cannot read raises a `RuntimeError`, as in soundfile."""
    if not find_spec("av"):
        raise BadLine(f"{name} is M4A, WebM or the like, which needs PyAV: run pip install av.")
    av = import_module("av")

    @contextmanager
    def opened() -> Iterator[Any]:
        file.seek(0)
        with av.open(file, "r", format=format, metadata_errors="ignore") as container:
            if not container.streams:
                raise RuntimeError("no streams")
            if not container.streams.audio:
                raise BadLine(f"{name} has no sound.")
            stream = container.streams.audio[0]
            if not (stream.codec_context and stream.rate and stream.channels):
                raise RuntimeError("unknown codec")
            yield stream

    try:
        with opened() as stream:
            seconds = _seconds(stream)
            # Only this format always states its length exactly.
            stated = float((stream.duration or 0) * stream.time_base) if format == "mov" else 0
        require_length(name, seconds, stated)
        with opened() as stream:
            yield ContainerSound(stream, av.AudioResampler("fltp", stream.layout, stream.rate), seconds)
    except av.FFmpegError as error:
        raise RuntimeError(str(error)) from None


def _seconds(stream: Any) -> float:
    """From its packets, without decoding them, as a browser's recording states no length."""
    first, end = None, 0
    for packet in stream.container.demux(stream):
        if packet.pts is not None:
            first, end = packet.pts if first is None else first, packet.pts + (packet.duration or 0)
    return max(float((end - (first or 0)) * stream.time_base), 0)


class ContainerSound:
    """An audio stream, with as much of `soundfile.SoundFile`'s interface as `sample_blocks` uses."""

    extra_info = ""

    def __init__(self, stream: Any, resampler: Any, seconds: float) -> None:
        self.samplerate, self.channels = stream.rate, stream.channels
        self.frames = round(seconds * stream.rate)
        self._blocks = self._decoded(stream, resampler)
        self._held = np.zeros((0, self.channels), np.float32)

    def read(self, frames: int, dtype: Literal["float32"], always_2d: Literal[True]) -> np.ndarray:
        parts, count = [self._held], len(self._held)
        while count < frames and (block := next(self._blocks, None)) is not None:
            parts.append(block)
            count += len(block)
        samples, self._held = np.split(np.concatenate(parts), [frames])
        return samples

    def _decoded(self, stream: Any, resampler: Any) -> Iterator[np.ndarray]:
        """No more than `frames`, on which the limits rely."""
        left = self.frames
        for frame in chain(stream.container.decode(stream), [None]):
            for converted in resampler.resample(frame):
                yield converted.to_ndarray().T[:left]
                if (left := left - converted.samples) <= 0:
                    return
