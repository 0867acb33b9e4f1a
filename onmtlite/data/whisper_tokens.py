"""The tokens that steer Whisper, and training examples that keep its timestamps."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from onmtlite.data.lexicon import Lexicon
from onmtlite.data.media.whisper import (
    FRAMES_A_POSITION,
    WhisperSource,
    floor_of,
    without_padding,
)
from onmtlite.data.modality import Example
from onmtlite.data.transforms.pretrained import NO_TIMESTAMPS

_LONGEST_PAUSE = 60  # frames between joined clips
_MOST_TOKENS = 224  # in the output for a window, as in Whisper's own training


@dataclass(frozen=True)
class WhisperIds:
    """Text comes first in the vocabulary, then `eos`, the prompt's tokens, and last the timestamps."""

    eos: int
    space: int
    undetected: int  # in a prompt, where the language is left to the model
    no_timestamps: int
    languages: dict[str, int]  # none if it knows only English

    @classmethod
    def of(cls, lexicon: Lexicon) -> Self:
        vocab, step = lexicon.tgt.vocab, lexicon.tgt.tokenizer.pretrained
        assert step
        space, no_timestamps = vocab.encode(["Ġ", NO_TIMESTAMPS])
        languages = dict(zip(step.languages, vocab.encode(step.tags), strict=True))
        return cls(vocab.specials.eos, space, vocab.specials.unk, no_timestamps, languages)

    @property
    def previous_text(self) -> int:
        return self.no_timestamps - 2

    @property
    def no_speech(self) -> int:
        return self.no_timestamps - 1

    @property
    def first_timestamp(self) -> int:
        return self.no_timestamps + 1

    @property
    def prompt_length(self) -> int:
        """The language and the task, after which comes `no_timestamps` or the first timestamp."""
        return 2 if self.languages else 0

    @cached_property
    def language_names(self) -> dict[int, str]:
        return {index: name for name, index in self.languages.items()}

    def timestamp(self, frame: int) -> int:
        return self.first_timestamp + frame // FRAMES_A_POSITION

    def frame(self, timestamp: int) -> int:
        return (timestamp - self.first_timestamp) * FRAMES_A_POSITION


def with_timestamps(clips: Sequence[Example], lexicon: Lexicon, rng: np.random.Generator) -> list[Example]:
    """The clips joined into windows of a long recording, with a timestamp before and after each.

    A model that saw only single clips would learn to stop after a window's first sentence.
    """
    source, ids = lexicon.src, WhisperIds.of(lexicon)
    assert isinstance(source, WhisperSource)
    most_clips = int(rng.integers(1, len(clips) + 1)) if rng.random() < 0.5 else len(clips)
    examples = [clip for clip in clips if len(clip.tgt) >= _MOST_TOKENS]
    for prompt in dict.fromkeys(tuple(clip.tgt[: ids.prompt_length]) for clip in clips):
        alike = [
            own for own in clips if tuple(own.tgt[: len(prompt)]) == prompt and len(own.tgt) < _MOST_TOKENS
        ]
        rng.shuffle(alike)
        for features, tokens in _windows(alike, ids, source.options.window_frames, most_clips, rng):
            examples.append(Example(source.padded(features, floor_of(features)), (), (), [*prompt, *tokens]))
    return examples


def _windows(
    clips: Sequence[Example], ids: WhisperIds, size: int, most_clips: int, rng: np.random.Generator
) -> Iterator[tuple[np.ndarray, list[int]]]:
    """A clip that a window's end cuts gets only its opening timestamp there, and starts the next window."""
    waiting = [(without_padding(own.src[0]), own.tgt[ids.prompt_length + 1 :]) for own in clips]
    while waiting:
        window = np.full((len(waiting[0][0]), size), -np.inf, np.float32)
        tokens, end = list[int](), 0
        for number in range(min(most_clips, len(waiting))):
            features, text = waiting[0]
            start = end + int(rng.integers(_LONGEST_PAUSE)) if number else 0
            if number and (start >= size or len(tokens) + len(text) > _MOST_TOKENS):
                break
            end = min(start + features.shape[1], size)
            window[:, start:end] = features[:, : end - start]
            tokens.append(ids.timestamp(start))
            if end - start < features.shape[1]:
                break
            tokens += [*text, max(ids.timestamp(end), tokens[-1] + 1)]
            del waiting[0]
        yield window[:, :end], tokens
