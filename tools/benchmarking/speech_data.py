"""Manifests of the Free Spoken Digit Dataset, and synthetic speech from espeak-ng."""

import csv
import io
import random
import subprocess
from collections.abc import Iterable, Iterator, Sequence
from itertools import cycle
from pathlib import Path

import numpy as np
import soundfile
import soxr

RATE = 16000
DIGITS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")
_VOICES = ("en-us", "en-gb", "en-us+f3", "en-gb+m3")


def write_manifest(path: Path, rows: Iterable[Sequence[object]]) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", encoding="utf-8", newline="") as stream:
        csv.writer(stream).writerows([("file_name", "speaker", "text"), *rows])
    return path


def read_manifest(path: Path) -> list[dict[str, str]]:
    with path.open(encoding="utf-8", newline="") as stream:
        return list(csv.DictReader(stream))


def digit_rows(recordings: Path) -> list[tuple[Path, str, str]]:
    """From names such as 7_theo_32.wav. Any first part has all digits and speakers alike."""
    named = [(path.stem.split("_"), path) for path in recordings.resolve().glob("*.wav")]
    named.sort(key=lambda own: (int(own[0][2]), own[0]))
    return [(path, speaker, DIGITS[int(digit)]) for (digit, speaker, _), path in named]


def spoken(text: str, voice: str) -> np.ndarray:
    command = ["espeak-ng", "-v", voice, "-s", "150", "--stdin", "--stdout"]
    sound = subprocess.run(command, input=text.encode(), capture_output=True, check=True).stdout
    samples, rate = soundfile.read(io.BytesIO(sound), dtype="float32")
    return 0.8 * soxr.resample(samples, rate, RATE)


def sentence_clips(folder: Path, sentences: Sequence[str]) -> Path:
    """Their manifest."""
    folder.mkdir(parents=True, exist_ok=True)
    rows = [
        (folder / f"{number}.wav", voice, text)
        for number, (text, voice) in enumerate(zip(sentences, cycle(_VOICES)))
    ]
    for path, voice, text in rows:
        if not path.exists():
            soundfile.write(path, spoken(text, voice), RATE)
    return write_manifest(folder / f"first{len(rows)}.csv", rows)


def long_recording(path: Path, parts: Iterator[tuple[np.ndarray, str]], minutes: float) -> Path:
    """With pauses between the parts, and their text beside it."""
    if not path.with_suffix(".txt").exists():
        rng, texts, written = random.Random(0), [], 0
        with soundfile.SoundFile(path, "w", RATE, 1) as sound:
            while written < minutes * 60 * RATE:
                samples, text = next(parts)
                sound.write(samples := np.pad(samples, (0, round(rng.uniform(0.2, 1) * RATE))))
                texts.append(text)
                written += len(samples)
        path.with_suffix(".txt").write_text(" ".join(texts), "utf-8")
    return path


def read_clip(path: str | Path) -> np.ndarray:
    samples, rate = soundfile.read(path, dtype="float32")
    return samples if rate == RATE else soxr.resample(samples, rate, RATE)
