"""Raw lines in, results out, one for each line and in the same order.

Each line is translated as one sentence. Whatever splits lines or hides placeholders wraps `translate`.
"""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import ClassVar

import numpy as np
import torch

from onmtlite.data.batching import BatchLimit
from onmtlite.data.lexicon import Lexicon
from onmtlite.inference import teacher_forcing
from onmtlite.inference.engine import Engine, SourceBatch
from onmtlite.inference.job import DecodingBatchOptions, Line, TranslationJob
from onmtlite.inference.mbr import least_risky
from onmtlite.inference.results import LineNumbers, Output, Result
from onmtlite.inference.scorer import EnsembleScorer, ModelScorer
from onmtlite.inference.sentences import Sentence, SentenceCodec
from onmtlite.models.seq2seq import Seq2Seq
from onmtlite.runtime.memory import retry_in_halves
from onmtlite.search.base import BetweenSteps

logger = logging.getLogger(__name__)

# A batch of N sentences has at most N times this many source positions, padding included.
POSITIONS_PER_SENTENCE = 128


@dataclass(frozen=True)
class LineTranslator:
    codec: SentenceCodec
    engine: Engine  # it searches
    scorer: ModelScorer | EnsembleScorer  # attention and gold scores come from it, whatever the engine
    device: torch.device  # the scorer's
    positions_per_sentence: ClassVar[int] = POSITIONS_PER_SENTENCE

    @property
    def lexicon(self) -> Lexicon:
        return self.codec.lexicon

    @property
    def models(self) -> list[Seq2Seq]:
        return [member.model for member in self.scorer.members]

    @property
    def size_limit(self) -> str:
        """What a line that does not fit is too large for."""
        longest = self.codec.limits.source
        return f"memory or for the model's {longest} positions" if longest else "memory"

    def check(self, lines: Iterable[tuple[int, Line]], name: str) -> int:
        """Raise what translating these numbered lines would raise, and count them."""
        count = 0
        for number, line in lines:
            count += 1
            if self.lexicon.src.can_fail:
                self.codec.read_source(line, f"{name}:{number}")
        return count

    def translate(
        self,
        lines: Iterable[Line],
        job: TranslationJob,
        progress: Callable[[int], object] = lambda lines: None,
    ) -> Iterator[Result]:
        """Reads only a window ahead, so memory stays flat. `progress` is told how many lines are done."""
        return self.translate_numbered(enumerate(lines, 1), job, progress)

    def translate_numbered(
        self,
        lines: Iterable[tuple[int, Line]],
        job: TranslationJob,
        progress: Callable[[int], object] = lambda lines: None,
        between_steps: BetweenSteps | None = None,
    ) -> Iterator[Result]:
        """A line's number names it in messages, and with the seed decides its samples."""
        for window in self.windows(lines, job):
            encoded = [self.codec.encode(number, line, job) for number, line in window]
            sentences = [sentence for _, sentence in encoded if sentence]
            self._warn_of_odd_sources(sentences, job.name)
            work = partial(self._translate_what_fits, job=job, between_steps=between_steps)
            for done in self.engine.map(work, _batches(sentences, job.batches, self.positions_per_sentence)):
                progress(done)
            progress(len(window) - len(sentences))
            yield from (result for result, _ in encoded)

    def windows(
        self, lines: Iterable[tuple[int, Line]], job: TranslationJob
    ) -> Iterator[list[tuple[int, Line]]]:
        """The lines that are read ahead together, to be sorted by length."""
        ahead = 1 if job.batches.batch_size == 1 else self.lexicon.src.read_ahead
        numbered = iter(lines)
        while window := list(islice(numbered, ahead)):
            yield window

    def _warn_of_odd_sources(self, sentences: Sequence[Sentence], name: str) -> None:
        """Before decoding, which a very long line holds up."""
        if long := LineNumbers(each.request.number for each in sentences if each.result.is_far_too_long):
            logger.warning(
                f"{name}, {long}: far longer than the model's training sources, so slow to translate and "
                "likely to lose text. Split long lines into sentences."
            )
        if mistyped := [each for each in sentences if each.result.mistyped_tag]:
            logger.warning(
                f"{name}, {LineNumbers(each.request.number for each in mistyped)}: "
                f"{mistyped[0].result.mistyped_tag} is not a tag that the model knows. "
                f"Its tags, each followed by a space, are {', '.join(self.lexicon.src.tags)}."
            )

    def _translate_what_fits(
        self, sentences: Sequence[Sentence], job: TranslationJob, between_steps: BetweenSteps | None
    ) -> int:
        for unfit in retry_in_halves(
            partial(self._translate_batch, job=job, between_steps=between_steps), sentences
        ):
            unfit.result.outputs, unfit.result.fits = [Output()] * job.search.n_best, False
        return len(sentences)

    @torch.inference_mode()
    def _translate_batch(
        self, sentences: Sequence[Sentence], job: TranslationJob, between_steps: BetweenSteps | None
    ) -> None:
        if between_steps:
            between_steps()
        examples = [sentence.example for sentence in sentences]
        sources = SourceBatch(examples, self.lexicon, self.scorer, self.device)
        if job.searches:
            self._search(sources, sentences, job, between_steps)
        if sentences[0].result.gold:
            teacher_forcing.score_references(sources, sentences, job.attention and not job.searches)

    def _search(
        self,
        sources: SourceBatch,
        sentences: Sequence[Sentence],
        job: TranslationJob,
        between_steps: BetweenSteps | None,
    ) -> None:
        requests, n_best = [sentence.request for sentence in sentences], job.search.n_best
        found = self.engine.search(sources, requests, job.engine_search, job.scores, between_steps)
        for sentence, candidates in zip(sentences, found, strict=True):
            outputs = [self.codec.decode(candidate, sentence) for candidate in candidates]
            outputs = least_risky(outputs)[:n_best] if job.mbr else outputs
            # A tiny vocabulary or length cap may allow fewer than `n_best` different outputs.
            missing = [Output(log_prob=-np.inf, score=-np.inf) for _ in range(n_best - len(outputs))]
            sentence.result.outputs = outputs + missing
        if not job.attention and job.replacements is None:
            return
        for rank in range(n_best):
            if between_steps:
                between_steps()
            outputs = [sentence.result.outputs[rank] for sentence in sentences]
            teacher_forcing.add_attention(sources, sentences, outputs)
            if job.replacements is not None:
                for sentence, output in zip(sentences, outputs, strict=True):
                    self.codec.replace_unknown(output, sentence, job.replacements)


def _batches(sentences: Sequence[Sentence], options: DecodingBatchOptions, each: int) -> list[list[Sentence]]:
    """Of similar lengths. The longest come first, so that no stream is left with one at the end."""
    lengths = np.array([sentence.example.length for sentence in sentences])
    ranked = lengths.argsort(kind="stable")
    batches = BatchLimit(options.batch_size, options.batch_type).cut(ranked, lengths[ranked])
    if options.batch_type == "sents":
        positions = np.array([sentence.positions for sentence in sentences])
        bound = BatchLimit(options.batch_size * each, "tokens")
        batches = [part for own in batches for part in bound.cut(own, np.maximum.accumulate(positions[own]))]
    return [[sentences[number] for number in batch] for batch in reversed(batches)]
