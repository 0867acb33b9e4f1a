"""Whisper's translator. A clip is a line like any other; a longer recording goes a window at a time."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby, pairwise
from typing import NamedTuple

import numpy as np
import torch

from onmtlite.data.media.whisper import FRAMES_A_SECOND, WhisperSource
from onmtlite.data.modality import Example
from onmtlite.data.whisper_tokens import WhisperIds
from onmtlite.documents.formats.subtitles import TimedText
from onmtlite.errors import BadLine, UserError
from onmtlite.inference.engine import SourceBatch
from onmtlite.inference.job import Line, Listening, TranslationJob
from onmtlite.inference.results import Output, Result
from onmtlite.inference.sentences import Sentence
from onmtlite.inference.silence import SHORTEST_SILENCE, is_silent, silent_start
from onmtlite.inference.translator import LineTranslator
from onmtlite.inference.whisper_engines import ContextRequest, WhisperEngine
from onmtlite.search.base import BetweenSteps, Candidate

_LEAD_IN = FRAMES_A_SECOND // 2  # of a skipped silence, this much stays before the sound


class Window(NamedTuple):
    """What was heard in some seconds of a recording."""

    end: float
    segments: list[TimedText]
    output: Output  # the segments' text as one
    language: str


@dataclass(frozen=True)
class Transcriber(LineTranslator):
    engine: WhisperEngine
    positions_per_sentence = 256  # a step reads all of the decoder's weights, however few the clips

    @property
    def source(self) -> WhisperSource:
        assert isinstance(self.lexicon.src, WhisperSource)
        return self.lexicon.src

    def check(self, lines: Iterable[tuple[int, Line]], name: str) -> int:
        """Of a long recording, only the header is read."""
        counts = (
            sum(1 for _ in own) if is_long else LineTranslator.check(self, own, name)
            for is_long, own in groupby(lines, lambda own: self._is_long(own, name))
        )
        return sum(counts)

    def translate_numbered(
        self,
        lines: Iterable[tuple[int, Line]],
        job: TranslationJob,
        progress: Callable[[int], object] = lambda lines: None,
        between_steps: BetweenSteps | None = None,
    ) -> Iterator[Result]:
        for by_windows, own in groupby(
            lines, lambda own: bool(job.listening) or self._is_long(own, job.name)
        ):
            if not by_windows:
                yield from super().translate_numbered(own, job, progress, between_steps)
                continue
            for number, line in own:
                yield self._whole(number, line, job, between_steps)
                progress(1)

    def listen(
        self, line: Line, job: TranslationJob, between_steps: BetweenSteps | None = None
    ) -> Iterator[Window]:
        """Each goes on from the last segment that the one before has closed."""
        ids, listening, skips = self.engine.ids, job.listening or Listening(), self.engine.skips_silence
        request, recording = self._request(listening), self.source.recording(line.source, line.content)
        if not listening.timestamps and recording.is_clip:
            request = _with_prefix(request, [*request.prefix, ids.no_timestamps])
        start = 0
        while start < recording.frames:
            features = recording.window(start)
            frames, parts, found = features.shape[1], list[_Segment](), Candidate([], 0.0, 0.0, False)
            if skips and is_silent(features):
                advance = frames
            elif skips and (silent := silent_start(features)) >= SHORTEST_SILENCE:
                advance = silent - _LEAD_IN
            else:
                found = self._search_window(recording.padded(features), request, job, between_steps)
                written = found.ids[len(request.prefix) :]
                if ids.no_timestamps in request.prefix:
                    written = [token for token in written if token < ids.eos]
                parts, advance = _segments(written, ids, frames)
            parts = [
                _Segment(min(own.start, frames), min(own.end, frames), own.ids)
                for own in parts
                if own.ids and not (skips and _is_in_silence(own, features))
            ]
            if parts:  # the language of the first speech holds for the rest
                request = _with_prefix(request, found.ids[: len(request.prefix)])
            text_ids = [index for own in parts for index in own.ids]
            tokens, decode = self.lexicon.tgt.vocab.decode(text_ids), self.lexicon.tgt.decode
            scored = max(len(found.ids) + 1 - len(request.prefix), 0)
            yield Window(
                (start + advance) / FRAMES_A_SECOND,
                [
                    TimedText(
                        (start + own.start) / FRAMES_A_SECOND, (start + own.end) / FRAMES_A_SECOND, text
                    )
                    for own in parts
                    if (text := decode(own.ids).strip())
                ],
                Output(decode(text_ids), tokens, text_ids, found.log_prob, scored, was_cut=found.was_cut),
                ids.language_names.get(request.prefix[0], "") if ids.languages else "en",
            )
            start += advance

    def _is_long(self, numbered: tuple[int, Line], name: str) -> bool:
        number, line = numbered
        if not line.source.strip():
            return False
        try:
            return self.source.seconds(line.source.strip(), line.content) > self.source.window_seconds
        except BadLine as problem:
            raise problem.at(f"{name}:{number}") from None

    def _whole(
        self, number: int, line: Line, job: TranslationJob, between_steps: BetweenSteps | None
    ) -> Result:
        """One output for a whole recording. Its reference is not scored."""
        if job.attention or line.prefix or not job.searches:
            raise UserError(
                f"{job.name}:{number}: attention, prefixes and scores of references need a recording of at "
                f"most {self.source.window_seconds:g} seconds."
            )
        whole, result = Output(), Result([name := line.source.strip()], [])
        try:
            for window in self.listen(line._replace(source=name), job, between_steps):
                result.segments += window.segments
                result.language = window.language
                whole.ids += window.output.ids
                whole.log_prob += window.output.log_prob
                whole.scored_tokens += window.output.scored_tokens
                whole.was_cut |= window.output.was_cut
        except BadLine as problem:
            raise problem.at(f"{job.name}:{number}") from None
        whole.text, whole.tokens = (
            self.lexicon.tgt.decode(whole.ids),
            self.lexicon.tgt.vocab.decode(whole.ids),
        )
        whole.score = whole.log_prob / job.search.length_divisor(max(whole.scored_tokens, 1))
        result.outputs = [
            whole,
            *(Output(log_prob=-np.inf, score=-np.inf) for _ in range(1, job.search.n_best)),
        ]
        result.gold = None if line.reference is None else Output(line.reference)
        return result

    def _request(self, listening: Listening) -> ContextRequest:
        lexicon = self.lexicon.prompted(src_lang=listening.language, task=listening.task)
        prompt = lexicon.forced_start[: self.engine.ids.prompt_length]
        context = lexicon.tgt.encode(listening.context.strip())[len(prompt) + 1 :]
        room = (self.codec.limits.output or 0) // 2
        return ContextRequest(prefix=prompt, unscored=len(prompt), context=tuple(context[-room:]))

    @torch.inference_mode()
    def _search_window(
        self,
        features: np.ndarray,
        request: ContextRequest,
        job: TranslationJob,
        between_steps: BetweenSteps | None,
    ) -> Candidate:
        if job.mbr:
            raise UserError(f"-mbr is for clips of at most {self.source.window_seconds:g} seconds, as lines.")
        sources = SourceBatch([Example(features, (), ())], self.lexicon, self.scorer, self.device)
        return self.engine.search(sources, [request], job.search, True, between_steps)[0][0]

    def _translate_batch(
        self, sentences: Sequence[Sentence], job: TranslationJob, between_steps: BetweenSteps | None
    ) -> None:
        if not job.searches and self.engine.ids.undetected in self.lexicon.forced_start:
            brief = {"max_length": len(self.lexicon.forced_start) + 1, "min_length": 0}
            detecting = replace(
                job, search=job.search.model_copy(update=brief), attention=False, searches=True
            )
            super()._translate_batch(sentences, detecting, between_steps)
        super()._translate_batch(sentences, job, between_steps)

    def _search(
        self,
        sources: SourceBatch,
        sentences: Sequence[Sentence],
        job: TranslationJob,
        between_steps: BetweenSteps | None,
    ) -> None:
        """References are then scored in the language that was detected."""
        super()._search(sources, sentences, job, between_steps)
        for result in (sentence.result for sentence in sentences if self.engine.ids.languages):
            language = result.outputs[0].ids[0]
            result.language = self.engine.ids.language_names[language]
            for output in (own for own in (*result.outputs, result.gold) if own and own.ids):
                output.ids[0] = language
                output.tokens = [self.lexicon.tgt.vocab.tokens[language], *output.tokens[1:]]


class _Segment(NamedTuple):
    start: int  # in frames of its window, even beyond the end of the recording
    end: int
    ids: list[int]  # of its text


def _segments(tokens: list[int], ids: WhisperIds, frames: int) -> tuple[list[_Segment], int]:
    """A window's, and the frames that they use up. One that is not closed is left for the next."""
    is_time = [token >= ids.first_timestamp for token in tokens]
    cuts = [place for place in range(1, len(tokens)) if is_time[place - 1] and is_time[place]]
    is_finished = not cuts or is_time[-2:] == [False, True]
    segments = []
    for first, last in pairwise([0, *cuts, len(tokens)] if is_finished else [0, *cuts]):
        own = tokens[first:last]
        times = [ids.frame(token) for token in own if token >= ids.first_timestamp]
        start, end = times[0] if times else 0, times[-1] if len(times) > 1 else frames
        segments.append(_Segment(start, end, [token for token in own if token < ids.eos]))
    return segments, frames if is_finished else min(segments[-1].end or frames, frames)


def _is_in_silence(segment: _Segment, features: np.ndarray) -> bool:
    """Times can be a second off, so a short segment is kept unless it lies beyond the recording's end."""
    if segment.start >= features.shape[1]:
        return True
    return segment.end - segment.start >= SHORTEST_SILENCE and is_silent(
        features[:, segment.start : segment.end]
    )


def _with_prefix(request: ContextRequest, prefix: Sequence[int]) -> ContextRequest:
    return replace(request, prefix=tuple(prefix), unscored=len(prefix))
