"""Whisper's log-mel features: of a clip, and of a recording of any length, a window at a time."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import chain
from typing import IO, Any, Literal, Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from pydantic import Field

from onmtlite.data.media.audio import SoundSource, open_sound, sample_blocks
from onmtlite.data.transforms.base import Dropped
from onmtlite.errors import BadLine
from onmtlite.options import Config, Options

SAMPLE_RATE, FRAME, HOP = 16000, 400, 160
FRAMES_A_SECOND = SAMPLE_RATE // HOP
FRAMES_A_POSITION = 2  # and so for each step of a timestamp

_SILENCE = -1.5  # the feature of no sound at all
_RANGE = 2.0  # features lie within this of a recording's highest, which is 80 dB

Task = Literal["transcribe", "translate"]


class WhisperOptions(Options):
    """Whisper."""

    task: Task = Field("transcribe", description="Write what is said, or translate it into English.")
    audio_padding: float = Field(
        30.0,
        ge=0,
        le=30,
        description="Seconds of silence after each clip, up to the model's window. Whisper was trained with "
        "30; fine-tuning with less spends its time on the clips themselves.",
    )


class WhisperFeatures(Options):
    """What a checkpoint records."""

    mel_bins: int = Field(80, gt=0)
    window_frames: int = Field(3000, gt=0)
    audio_padding: float = Field(30.0, ge=0)

    def padded_length(self, frames: int) -> int:
        return min(frames + round(self.audio_padding * FRAMES_A_SECOND), self.window_frames)


class BeyondWindow(BadLine, Dropped):
    """Training leaves such a clip out, and counts it."""


@dataclass(frozen=True)
class WhisperSource(SoundSource):
    Options = WhisperFeatures
    model_type = "whisper"
    has_batchnorm = False
    has_timestamps = takes_prompts = True

    options: WhisperFeatures

    @property
    def shape(self) -> tuple[int, int]:
        return 1, self.options.mel_bins

    @property
    def window_seconds(self) -> float:
        return self.options.window_frames / FRAMES_A_SECOND

    @property
    def pads_to_window(self) -> bool:
        return self.options.audio_padding >= self.window_seconds

    def matmul_rows(self, src_length: int, tgt_length: int) -> int:
        return src_length // FRAMES_A_POSITION

    def configured(self, config: Config) -> Self:
        if not config.source("audio_padding"):
            return self
        padding = {"audio_padding": config.read(WhisperOptions).audio_padding}
        return replace(self, options=self.options.model_copy(update=padding))

    def measure(self, file: str | IO[bytes], name: str) -> tuple[int, int]:
        with open_sound(file, name) as sound:
            frames = _frames_touching(round(sound.frames * SAMPLE_RATE / sound.samplerate))
        return self.options.mel_bins, max(frames, self.options.padded_length(frames))

    def decode(self, file: str | IO[bytes], name: str) -> np.ndarray:
        with open_sound(file, name) as sound:
            if sound.frames > self.window_seconds * sound.samplerate:
                raise BeyondWindow(f"a recording longer than Whisper's {self.window_seconds:g} seconds")
            features = _clip_features(sample_blocks(sound, name, SAMPLE_RATE), self.options)
        return self.padded(features, floor_of(features))

    def padded(self, features: np.ndarray, floor: float) -> np.ndarray:
        """[bins, frames] → [1, bins, frames and padding]"""
        padding = self.options.padded_length(features.shape[1]) - features.shape[1]
        return np.pad(features.clip(floor), ((0, 0), (0, padding)), constant_values=floor)[None]

    def recording(self, name: str, content: bytes | None = None) -> "Recording":
        return Recording(self, name, content)


class Recording:
    """Its features depend on its loudest moment, so the file is read twice. Damage is found at once."""

    def __init__(self, source: WhisperSource, name: str, content: bytes | None) -> None:
        self._source, self._name, self._content = source, name, content
        self.is_clip = source.seconds(name, content) <= source.window_seconds
        self._floor, self.frames = _SILENCE, 0
        for block in self._blocks():
            self._floor, self.frames = max(self._floor, floor_of(block)), self.frames + block.shape[1]
        self._unread = self._blocks()
        self._held, self._first_held = np.zeros((source.options.mel_bins, 0), np.float32), 0

    def window(self, start: int) -> np.ndarray:
        """[bins, frames], without padding. No window may start before the last, nor after its end."""
        size = self._source.options.window_frames
        self._held, self._first_held = self._held[:, start - self._first_held :], start
        while self._held.shape[1] < size and (block := next(self._unread, None)) is not None:
            self._held = np.concatenate([self._held, block.clip(self._floor)], axis=1)
        return self._held[:, :size]

    def padded(self, window: np.ndarray) -> np.ndarray:
        """The end of a long recording is filled with zeros and not silence, as in OpenAI's code."""
        padded = self._source.padded(window, self._floor)
        if not self.is_clip and self._source.pads_to_window:
            padded[..., window.shape[1] :] = 0
        return padded

    def _blocks(self) -> Iterator[np.ndarray]:
        with self._source.opened(self._name, self._content) as (file, name), open_sound(file, name) as sound:
            blocks, options = sample_blocks(sound, name, SAMPLE_RATE), self._source.options
            yield from (
                [_clip_features(blocks, options)] if self.is_clip else _log_mels(blocks, options.mel_bins)
            )


def floor_of(features: np.ndarray) -> float:
    return max(float(features.max()) - _RANGE, _SILENCE)


def without_padding(features: np.ndarray) -> np.ndarray:
    """[bins, frames], up to the last frame that is above the floor."""
    above = np.flatnonzero(features.max(axis=0) > floor_of(features) + 1e-6)
    return features[:, : above.max(initial=0) + 1]


def _clip_features(blocks: Iterable[np.ndarray], options: WhisperFeatures) -> np.ndarray:
    """As if it were padded to the window. The frames that hear only padding are all alike, and left out."""
    samples = np.concatenate(list(blocks))
    padded = np.pad(samples, (0, 2 * FRAME))[: options.window_frames * HOP]
    features = np.concatenate(list(_log_mels([padded], options.mel_bins)), axis=1)
    return features[:, : _frames_touching(len(samples))]


def _frames_touching(samples: int) -> int:
    return -(-(samples + FRAME // 2) // HOP)


def _log_mels(blocks: Iterable[np.ndarray], bins: int) -> Iterator[np.ndarray]:
    """[bins, frames] at a time: a centred STFT with mirrored ends and without its last frame."""
    held = np.zeros(0, np.float32)
    for number, block in enumerate(chain(blocks, [None])):
        if block is None:
            held = np.pad(held, (0, FRAME // 2), "reflect")
        else:
            held = np.concatenate([held, block]) if number else np.pad(block, (FRAME // 2, 0), "reflect")
        if (count := (len(held) - FRAME) // HOP) > 0:
            frames = sliding_window_view(held, FRAME)[::HOP][:count]
            spectrum = np.fft.rfft(frames * np.hanning(FRAME + 1)[:-1].astype(np.float32))
            bands = _mel_filters(bins) @ (spectrum.real**2 + spectrum.imag**2).T
            yield ((np.log10(np.maximum(bands, 1e-10)) + 4) / 4).astype(np.float32)
            held = held[count * HOP :]


@lru_cache
def _mel_filters(bins: int) -> Any:
    """[bins, frequencies]: Slaney's triangles of equal area, linear up to 1 kHz and logarithmic above.

    They are sparse, which also keeps NumPy's threaded matmul from competing with torch's threads.
    """
    from scipy.sparse import csr_array

    step = np.log(6.4) / 27
    mels = np.linspace(0, 15 + np.log(SAMPLE_RATE / 2 / 1000) / step, bins + 2)
    corners = np.where(mels < 15, mels * 200 / 3, 1000 * np.exp(step * (mels - 15)))
    frequencies = np.fft.rfftfreq(FRAME, 1 / SAMPLE_RATE)
    triangles = sliding_window_view(corners, 3).tolist()
    rows = [np.interp(frequencies, own, [0, 2 / (own[2] - own[0]), 0]) for own in triangles]
    return csr_array(np.array(rows, np.float32))
