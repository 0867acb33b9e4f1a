"""Audio, read from its file and turned into a normalised spectrogram."""

import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import lru_cache
from tempfile import TemporaryFile
from typing import IO, Any, Literal, Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from pydantic import Field, model_validator

from onmtlite.data.media.containers import container_format, open_container
from onmtlite.data.media.mp3 import mp3_frames
from onmtlite.data.media.source import MediaSource
from onmtlite.errors import BadLine, require_extra
from onmtlite.options import Options

MAX_SECONDS = 600

_BLOCK_SECONDS = 10
_SHORT_DATA = re.compile(r"data : (\d+) \(should be (\d+)\)")  # libsndfile's note; it reads on regardless
_STREAMED = 0x7FFF0000  # a WAV file that was written to a pipe claims about 2 or 4 GB
_WINDOWS = {"hamming": np.hamming, "hann": np.hanning, "blackman": np.blackman, "bartlett": np.bartlett}


class AudioOptions(Options):
    """Audio (with -data_type audio)."""

    sample_rate: int = Field(16000, ge=1000, le=192000, description="Recordings are converted to this rate.")
    window_size: float = Field(0.02, ge=0.002, le=1, description="Seconds in a frame.")
    window_stride: float = Field(0.01, ge=0.001, le=1, description="Seconds from one frame to the next.")
    window: Literal["hamming", "hann", "blackman", "bartlett"] = Field(
        "hamming", description="The window function of each frame."
    )
    mel_bins: int = Field(
        0, ge=0, description="Use this many log-mel bands; 0 is log(1 + magnitude) per bin."
    )

    @model_validator(mode="after")
    def _bands_fit(self) -> Self:
        if self.mel_bins > self.frame // 2:
            raise ValueError(f"A frame has room for {self.frame // 2} -mel_bins; raise -window_size for more")
        return self

    @property
    def frame(self) -> int:
        return round(self.sample_rate * self.window_size)

    @property
    def hop(self) -> int:
        return round(self.sample_rate * self.window_stride)

    def spectrogram(self, samples: np.ndarray) -> np.ndarray:
        size, hop = self.frame, self.hop
        frames = sliding_window_view(np.pad(samples, (size // 2, size - size // 2)), size)[::hop]
        magnitudes = np.abs(np.fft.rfft(frames * _WINDOWS[self.window](size + 1)[:-1]))  # [frames, bins]
        if self.mel_bins:
            # einsum, as NumPy's threaded matmul would compete with torch's threads.
            bands = np.einsum("tf,mf->tm", magnitudes**2, _mel_filters(self.mel_bins, size, self.sample_rate))
            # A floor relative to the peak ignores the volume.
            features = np.log(bands + 1e-8 * bands.max() + 1e-30)
        else:
            features = np.log1p(magnitudes)
        return ((features - features.mean()) / (features.std() + 1e-8)).T[None].astype(np.float32)


@dataclass(frozen=True)
class SoundSource(MediaSource):
    data_type = "audio"
    kinds = "WAV, FLAC, Ogg and MP3 recordings, and with PyAV also M4A, WebM and video"

    def seconds(self, name: str, content: bytes | None = None) -> float:
        """Without decoding it."""
        with self.opened(name, content) as (file, name), open_sound(file, name) as sound:
            return sound.frames / sound.samplerate


@dataclass(frozen=True)
class AudioSource(SoundSource):
    Options = AudioOptions

    options: AudioOptions

    @property
    def shape(self) -> tuple[int, int]:
        return 1, self.options.mel_bins or self.options.frame // 2 + 1

    def measure(self, file: str | IO[bytes], name: str) -> tuple[int, int]:
        with _opened(file, name) as sound:
            samples = round(sound.frames * self.options.sample_rate / sound.samplerate)
        return self.shape[1], samples // self.options.hop + 1

    def decode(self, file: str | IO[bytes], name: str) -> np.ndarray:
        with _opened(file, name) as sound:
            samples = np.concatenate(list(sample_blocks(sound, name, self.options.sample_rate)))
        return self.options.spectrogram(samples)


@contextmanager
def open_sound(file: str | IO[bytes], name: str) -> Iterator[Any]:
    """With nothing decoded yet."""
    require_extra("soundfile", "audio")
    import soundfile

    with ExitStack() as stack:
        stream = stack.enter_context(open(file, "rb")) if isinstance(file, str) else file
        if format := container_format(stream.read(8)):
            yield stack.enter_context(open_container(stream, name, format))
            return
        frames = mp3_frames(stream, name)
        stream.seek(0)
        if frames and not frames.is_whole:
            frames.copy(stream, file := stack.enter_context(TemporaryFile()))
        elif not frames and name.lower().endswith(".mp3"):
            file = stream  # or libsndfile would go by the name, and print notes on the bytes
        sound = stack.enter_context(soundfile.SoundFile(file))
        # Or soundfile would seek after each block, and in an MP3 file that garbles what follows.
        vars(sound)["seekable"] = lambda: False
        yield sound


def sample_blocks(sound: Any, name: str, rate: int) -> Iterator[np.ndarray]:
    """Some seconds at a time, in one channel and at this rate."""
    require_extra("soxr", "audio")
    import soxr

    sizes = _SHORT_DATA.search(sound.extra_info)
    if sizes and int(sizes[2]) + 1 < int(sizes[1]) < _STREAMED:
        raise BadLine(f"{name} is cut short: it has {sizes[2]} of its {sizes[1]} bytes of sound.")
    resampler = soxr.ResampleStream(sound.samplerate, rate, 1) if sound.samplerate != rate else None
    size, is_last, is_empty = min(_BLOCK_SECONDS * sound.samplerate, (1 << 22) // sound.channels), False, True
    while not is_last:
        samples = sound.read(size, dtype="float32", always_2d=True).mean(axis=1)
        if not np.isfinite(samples).all():
            raise BadLine(f"{name} holds no usable samples.")
        is_last = len(samples) < size
        if len(samples := resampler.resample_chunk(samples, is_last) if resampler else samples):
            is_empty = False
            yield samples
    if is_empty:
        raise BadLine(f"{name} holds no usable samples.")


@contextmanager
def _opened(file: str | IO[bytes], name: str) -> Iterator[Any]:
    with open_sound(file, name) as sound:
        if sound.frames > MAX_SECONDS * sound.samplerate:
            raise BadLine(f"{name} is longer than {MAX_SECONDS} seconds.")
        yield sound


@lru_cache
def _mel_filters(bands: int, frame: int, rate: int) -> np.ndarray:
    """[bands, bins]: triangles, evenly spaced on the mel scale up to half the rate."""
    mels = np.log1p(np.fft.rfftfreq(frame, 1 / rate) / 700)
    spacing = np.log1p(rate / 2 / 700) / (bands + 1)
    return np.maximum(1 - np.abs(mels / spacing - np.arange(1, bands + 1)[:, None]), 0)
