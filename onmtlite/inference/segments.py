"""Lines as people write them: split into sentences, masked, translated, restored and rejoined."""

import math
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property, partial
from itertools import islice

import numpy as np

from onmtlite.checkpoint.format import Checkpoint
from onmtlite.data.lexicon import Lexicon, Side
from onmtlite.documents.formats import Segment, Translated
from onmtlite.documents.masking import INVISIBLE, MaskedSentence, Spelling, is_in_capitals, is_plain, mask
from onmtlite.documents.restoring import Draft
from onmtlite.documents.sentences import LETTER, sentence_ranges
from onmtlite.documents.spans import find_spans, numbers
from onmtlite.documents.traits import TextTraits
from onmtlite.errors import UserError
from onmtlite.inference.job import Line, SegmentOptions, TranslationJob
from onmtlite.inference.results import Output, Remark, RemarkSummary, Result
from onmtlite.inference.translator import LineTranslator
from onmtlite.search.base import BetweenSteps

_RETRIES = 3  # searches that go on from a forced item; what is missing after them is put in
_MOST_PARTS = 64  # tags, numbers and the like in a sentence; with more, they are placed by position alone
_BYTE = re.compile(r"<0x[0-9A-F]{2}>")
_SPECIAL = re.compile(r"<\S+>")
_TRANSLATING_FAMILIES = ("marian", "m2m_100", "mbart")

_Run = Callable[[Sequence[tuple[int, Line]], TranslationJob], Iterator[Result]]


@dataclass
class _Sentence:
    """A sentence of a line, on its way through the model."""

    number: int
    tag: str  # such as <2de>, which starts its line
    masked: MaskedSentence
    result: Result = field(default_factory=lambda: Result([], []))

    def line(self, shown: str | None = None, **more: str) -> tuple[int, Line]:
        return self.number, Line(self.tag + (self.masked.shown if shown is None else shown), **more)  # type: ignore[arg-type]


@dataclass
class _Attempt:
    sentence: _Sentence
    rank: int
    draft: Draft


def traits_of(checkpoint: Checkpoint, lexicon: Lexicon) -> TextTraits | None:
    """None for a model that recorded none, and for a pretrained one whose task is not known."""
    if checkpoint.traits:
        known = {own.name for own in fields(TextTraits)}
        return TextTraits(**{name: value for name, value in checkpoint.traits.items() if name in known})
    task = lexicon.prompt.get("src_prefix", "").lower()
    if task.startswith("translate") or checkpoint.pretrained.get("family") in _TRANSLATING_FAMILIES:
        return TextTraits(by_default=True)
    if task.startswith("summar") or checkpoint.pretrained.get("family") == "bart":
        return TextTraits(single_sentences=False, summarizes=True, keeps_spans=False)
    return None


class SegmentTranslator:
    """As `LineTranslator`, which it wraps. A plain sentence reaches that unchanged."""

    def __init__(self, lines: LineTranslator, traits: TextTraits | None, is_untouched: bool) -> None:
        """A pretrained model that `is_untouched` keeps whatever it writes for a plain sentence."""
        self._lines, self._traits, self._is_untouched = lines, traits or TextTraits(), is_untouched
        self._reads_text = lines.lexicon.src.is_text and not lines.lexicon.has_features

    def check(self, job: TranslationJob) -> None:
        options = job.segments
        asked = {
            "-split_sentences": options.split_sentences,
            "-protect": options.protect,
            "-glossary": job.glossary,
        }
        for flag in (flag for flag, value in asked.items() if value):
            if not self._reads_text:
                raise UserError(f"{flag} needs a text source without features.")
            if job.attention:
                raise UserError(f"{flag} changes the text, so attention and alignments would not fit it.")
        if options.split_sentences and self._traits.summarizes:
            raise UserError("This model summarises, so it needs its input whole; leave out -split_sentences.")

    def translate(
        self,
        lines: Iterable[Line],
        job: TranslationJob,
        progress: Callable[[int], object] = lambda lines: None,
    ) -> Iterator[Result]:
        return self.translate_numbered(enumerate(lines, 1), job, progress)

    def translate_numbered(
        self,
        lines: Iterable[tuple[int, Line]],
        job: TranslationJob,
        progress: Callable[[int], object] = lambda lines: None,
        between_steps: BetweenSteps | None = None,
    ) -> Iterator[Result]:
        if not (self._reads_text and job.searches) or job.attention:
            yield from self._lines.translate_numbered(lines, job, progress, between_steps)
            return
        for window in self._lines.windows(lines, job):
            yield from self._translate_window(window, job, progress, between_steps)

    def for_documents(self, job: TranslationJob) -> TranslationJob:
        """Markup must survive, whatever the model, and only the best output is used."""
        if not self._reads_text:
            raise UserError("Documents need a model whose source is text without features.")
        if job.segments.protect is False:
            raise UserError("A document's markup must be kept, so leave out -protect false.")
        splits = (
            self._traits.single_sentences
            if job.segments.split_sentences is None
            else job.segments.split_sentences
        )
        options = job.segments.model_copy(update={"protect": True, "split_sentences": splits})
        self.check(job := replace(job, segments=options, scores=True))
        return job

    def translate_segments(
        self,
        segments: Sequence[Segment],
        job: TranslationJob,
        progress: Callable[[int], object] = lambda lines: None,
    ) -> list[Translated]:
        """For `translate_document`."""
        numbered = [(segment.line, Line(segment.text)) for segment in segments]
        results = self.translate_numbered(numbered, self.for_documents(job), progress)
        summary, translations = RemarkSummary(), []
        for segment, result in zip(segments, results, strict=True):
            if not result.fits:
                raise UserError(f"{job.name}:{segment.line}: too large for {self._lines.size_limit}.")
            best, unknown = result.outputs[0], self._lines.lexicon.tgt.vocab.unknown_token
            found = {Remark.CUT: best.was_cut, Remark.UNSPELT: unknown in best.tokens}
            summary.add(segment.line, result.remarks | {remark for remark in found if found[remark]})
            translations.append(translated(result))
        summary.warn(job.name)
        return translations

    def _resolved(self, options: SegmentOptions) -> tuple[bool, bool]:
        """Whether lines are split, and whether they are protected."""
        traits = self._traits
        splits, protects = options.split_sentences, options.protect
        return (
            traits.by_default and traits.single_sentences if splits is None else splits,
            traits.by_default and traits.keeps_spans if protects is None else protects,
        )

    def _translate_window(
        self,
        window: Sequence[tuple[int, Line]],
        job: TranslationJob,
        progress: Callable[[int], object],
        between_steps: BetweenSteps | None,
    ) -> Iterator[Result]:
        run: _Run = partial(self._lines.translate_numbered, between_steps=between_steps)
        splits, protects = self._resolved(job.segments)
        if not (splits or protects or job.glossary):
            results = self._lines.translate_numbered(window, job, progress, between_steps)
            yield from (
                self._noted(line, result, job) for (_, line), result in zip(window, results, strict=True)
            )
            return
        plans = [self._plan(number, line, job) for number, line in window]
        sentences = [own for plan in plans for own in plan or () if isinstance(own, _Sentence)]
        # A batch has references for all of its lines or for none, so they are scored apart.
        whole = [
            (number, line._replace(reference=None))
            for (number, line), plan in zip(window, plans, strict=True)
            if not plan
        ]
        sources = [*whole, *(sentence.line() for sentence in sentences)]
        results = iter(
            list(
                self._lines.translate_numbered(
                    sources, job, _scaled(progress, len(sources), len(window)), between_steps
                )
            )
        )
        unplanned = iter(list(islice(results, len(whole))))
        for sentence, result in zip(sentences, results, strict=True):
            sentence.result = result
        self._restore([sentence for sentence in sentences if sentence.result.fits], job, run, protects)
        golds = run([own for own in window if own[1].reference is not None], replace(job, searches=False))
        for (_, line), plan in zip(window, plans, strict=True):
            result = _joined(plan, job) if plan else next(unplanned)
            if line.reference is not None:
                result.gold = next(golds).gold
            yield self._noted(line, result, job)

    def _plan(self, number: int, line: Line, job: TranslationJob) -> list[str | _Sentence] | None:
        """Its sentences, and what lies between them. None for a line that the model is to get as it is."""
        source, (splits, protects) = self._lines.lexicon.src, self._resolved(job.segments)
        if (
            line.prefix
            or line.content is not None
            or not line.source.strip()
            or source.mistyped_tag(line.source)
        ):
            return None
        tag = next((own for own in source.tags if line.source.lstrip().startswith(own)), "")
        text = line.source.lstrip().removeprefix(tag).lstrip() if tag else line.source
        spelling = self._spelling if protects else None
        if not job.glossary and is_plain(text, spelling):
            return [_Sentence(number, tag and f"{tag} ", MaskedSentence(text, text))]
        plan: list[str | _Sentence] = []
        done = 0
        for start, end in sentence_ranges(text, job.segments.sentence_lang, splits):
            masked = mask(text[start:end], spelling, job.glossary)
            plan += [
                text[done:start],
                _Sentence(number, tag and f"{tag} ", masked) if masked.has_words else masked.original,
            ]
            done = end
        return [*plan, text[done:]]

    def _restore(
        self, sentences: Sequence[_Sentence], job: TranslationJob, run: _Run, protects: bool
    ) -> None:
        attempts = []
        for sentence in sentences:
            masked = sentence.masked
            for rank, output in enumerate(sentence.result.outputs):
                has_strays = protects and not self._is_untouched and find_spans(output.text)
                if masked.required or masked.marks or masked.in_capitals or has_strays:
                    attempts.append(_Attempt(sentence, rank, Draft(masked, output.text)))
        single = replace(job, mbr=0, search=job.search.model_copy(update={"n_best": 1}))
        failing = [own for own in attempts if own.draft.missing and own.draft.words]
        for _ in range(_RETRIES):
            self._align(failing, single, run, of_marks=False)
            retried = run([own.sentence.line(prefix=own.draft.forced_start()) for own in failing], single)
            failing = [
                own for own, result in zip(failing, retried, strict=True) if _improves(own, result.outputs[0])
            ]
        self._align(attempts, single, run, of_marks=True)
        for attempt in attempts:
            result = attempt.sentence.result
            result.outputs[attempt.rank] = replace(
                result.outputs[attempt.rank], text=attempt.draft.finished()
            )
            if attempt.draft.is_patched and not attempt.rank:
                result.remarks.add(Remark.PATCHED)

    def _align(self, attempts: Sequence[_Attempt], job: TranslationJob, run: _Run, of_marks: bool) -> None:
        """Score each output with and without each part of its source that is in doubt."""
        doubts = [
            (own, places) for own in attempts if 0 < len(places := own.draft.doubts(of_marks)) <= _MOST_PARTS
        ]
        lines = [
            own.sentence.line(source, reference=own.draft.text)
            for own, places in doubts
            for source in [None, *map(own.sentence.masked.without, places)]
        ]
        scored = (
            result.gold.token_log_probs if result.gold else None
            for result in run(lines, replace(job, searches=False))
        )
        tokenizer = self._lines.lexicon.tgt.tokenizer
        for attempt, places in doubts:
            draft, whole = attempt.draft, next(scored)
            ends = [len(tokenizer.encode_start(draft.text[:end])) for _, end in [(0, 0), *draft.words]]
            for place, erased in zip(places, scored, strict=False):
                if whole is not None and erased is not None:
                    fallen = np.concatenate([[0], (whole - erased).cumsum()])
                    draft.falls[place] = np.diff(fallen[np.maximum.accumulate(ends).clip(max=len(whole))])

    def _noted(self, line: Line, result: Result, job: TranslationJob) -> Result:
        """With what -split_sentences or -protect would have prevented, unless the user has set them."""
        traits, options, source = self._traits, job.segments, line.source
        if traits.by_default or not result.source:
            return result
        if options.split_sentences is None and traits.single_sentences and len(sentence_ranges(source)) > 1:
            result.remarks.add(Remark.UNSPLIT)
        if (
            options.protect is None
            and traits.keeps_spans
            and self._is_damaged(source, result.outputs[0].text)
        ):
            result.remarks.add(Remark.UNPROTECTED)
        return result

    def _is_damaged(self, source: str, output: str) -> bool:
        tags = self._lines.lexicon.src.tags
        spans = Counter(span.text for span in find_spans(source) if span.text not in tags)
        if any(output.count(text) < count for text, count in spans.items()) or INVISIBLE.search(source):
            return True
        if (wanted := numbers(source)) and Counter(wanted) - Counter(numbers(output)):
            return True
        if not LETTER.search(source):
            return bool(LETTER.search(output))
        if is_in_capitals(source) and mask(source, self._spelling).in_capitals:
            return True
        return not self._spelling.lacking(source) <= set(output)

    @cached_property
    def _spelling(self) -> Spelling:
        source = self._lines.lexicon.src
        assert isinstance(source, Side)

        def known_tokens(text: str) -> list[str | None]:
            tokens = source.tokens(text)
            return [
                None if own == source.vocab.specials.unk or _BYTE.fullmatch(token) else token
                for token, own in zip(tokens, source.vocab.encode(tokens), strict=True)
            ]

        words = "".join(word for word in source.vocab.words if not _SPECIAL.fullmatch(word))
        alphabet = words + words.upper() if source.tokenizer.lower else words
        return Spelling(known_tokens, self._traits.placeholders, alphabet)


def translated(result: Result) -> Translated:
    """Its confidence is the geometric mean of its tokens' probabilities, and half that if it was patched."""
    best = result.outputs[0]
    confidence = math.exp(best.log_prob / best.scored_tokens) if best.scored_tokens else 1.0
    return Translated(best.text, confidence / 2 if Remark.PATCHED in result.remarks else confidence)


def _improves(attempt: _Attempt, output: Output) -> bool:
    """Takes the new output if it lacks less. True if another try is then worth it."""
    draft = attempt.draft.continued(output.text)
    is_sound = not output.was_cut and 2 * len(output.text) > len(attempt.draft.text)
    if not is_sound or len(draft.missing) >= len(attempt.draft.missing):
        return False
    attempt.draft, attempt.sentence.result.outputs[attempt.rank] = draft, output
    return bool(draft.missing)


def _joined(plan: Sequence[str | _Sentence], job: TranslationJob) -> Result:
    if len(plan) == 1 and isinstance(plan[0], _Sentence):
        return plan[0].result
    sentences = [own for own in plan if isinstance(own, _Sentence)]
    results = [sentence.result for sentence in sentences]
    joined = Result(
        [token for result in results for token in result.source],
        [_joined_output(plan, rank, job) for rank in range(job.search.n_best)],
        unknown_in_source=sum(result.unknown_in_source for result in results),
        fits=all(result.fits for result in results),
        is_far_too_long=any(result.is_far_too_long for result in results),
        remarks={remark for result in results for remark in result.remarks},
    )
    if any(sentence.masked.has_unknown_characters for sentence in sentences):
        joined.remarks.add(Remark.CARRIED_OVER)
    return joined if joined.fits else replace(joined, outputs=[Output()] * job.search.n_best)


def _joined_output(plan: Sequence[str | _Sentence], rank: int, job: TranslationJob) -> Output:
    text, outputs = "", []
    for before, own in zip(["-", *plan], plan, strict=False):
        if isinstance(own, _Sentence):
            outputs.append(own.result.outputs[rank])
            lacks_space = not before and text[-1:].isascii() and text[-1:].strip()  # as Chinese does
            text += " " * bool(lacks_space) + outputs[-1].text
        else:
            text += own
    if len(outputs) == 1:
        return replace(outputs[0], text=text)
    scores, counts = [own.score for own in outputs], [own.scored_tokens for own in outputs]
    is_mean = sum(counts) and (job.mbr or job.search.length_divisor(2) != 1)
    return Output(
        text,
        [token for output in outputs for token in output.tokens],
        [own for output in outputs for own in output.ids],
        log_prob=sum(output.log_prob for output in outputs),
        scored_tokens=sum(counts),
        score=float(np.average(scores, weights=np.maximum(counts, 1))) if is_mean else sum(scores),
        was_cut=any(output.was_cut for output in outputs),
    )


def _scaled(progress: Callable[[int], object], sentences: int, lines: int) -> Callable[[int], None]:
    """Is told of sentences, and tells of lines."""
    done = 0

    def tell(count: int) -> None:
        nonlocal done
        progress((done + count) * lines // sentences - done * lines // sentences)
        done += count

    if not sentences:
        progress(lines)
    return tell
