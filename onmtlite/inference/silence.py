"""Finding where a recording has no speech, as Whisper makes up text there. All this reads its features."""

import numpy as np

from onmtlite.data.media.whisper import FRAMES_A_SECOND, without_padding

SHORTEST_SILENCE = 2 * FRAMES_A_SECOND  # a drawn-out vowel is steady too, but not for so long

_QUIET = -0.15  # the feature of a tone at about -70 dBFS
_STEADY = 6 / 40  # 6 dB; hiss and hum stay within it, and syllables do not
_SLICE, _BANDS = 10, 4  # levels are means over so many frames, in so many ranges of frequency


def is_silent(features: np.ndarray) -> bool:
    """Whether [bins, frames] hold nothing audible, or only steady noise."""
    if features.max(initial=_QUIET) <= _QUIET:
        return True
    heard = without_padding(features)[:, :-3]  # the last frames hear some of the padding
    return silent_start(heard) >= max(heard.shape[1] - _SLICE + 1, SHORTEST_SILENCE)


def silent_start(features: np.ndarray) -> int:
    """For so many of the first frames, they hold nothing else."""
    slices = features[:, : features.shape[1] // _SLICE * _SLICE].reshape(len(features), -1, _SLICE)
    levels = np.array([band.mean(axis=(0, 2)) for band in np.array_split(slices, _BANDS)])  # [bands, slices]
    levels[:, slices.max(axis=(0, 2)) <= _QUIET] = np.nan
    varies = (np.fmax.accumulate(levels, axis=1) - np.fmin.accumulate(levels, axis=1) > _STEADY).any(axis=0)
    steady = int(np.append(varies, True).argmax())
    audible = np.flatnonzero(~np.isnan(levels[0, :steady]))
    # A short sound after quiet has nothing to differ from.
    return _SLICE * (int(audible[0]) if 0 < _SLICE * len(audible) < SHORTEST_SILENCE else steady)
