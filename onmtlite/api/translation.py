"""Translating and scoring from Python."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self

import numpy as np

from onmtlite.api import decoding
from onmtlite.api.calls import PathLike, config_of, our_errors
from onmtlite.api.decoding import LoadedModel
from onmtlite.documents.formats import translate_document
from onmtlite.documents.formats.subtitles import TimedText
from onmtlite.errors import UserError
from onmtlite.inference.job import Line, TranslationJob
from onmtlite.inference.results import Output, RemarkSummary, Result

OPTIONS = decoding.OPTIONS

Input = str | bytes | os.PathLike[str]  # a line of text; for images and audio, a path or the file's bytes


@dataclass(frozen=True)
class Hypothesis:
    """One output for an input."""

    text: str
    tokens: list[str]
    score: float  # by which outputs are ranked: with penalties, or with `mbr` the mean chrF
    log_prob: float
    was_cut: bool  # by `max_length`
    # With `report_align`: (source position, output position) for each token, and weights [tokens, source].
    alignment: list[tuple[int, int]] | None = None
    attention: np.ndarray | None = field(default=None, repr=False, compare=False)


@dataclass(frozen=True)
class Translation:
    """The outputs for one input. `text` and `score` are the best one's."""

    source_tokens: list[str]
    hypotheses: list[Hypothesis]  # always `n_best`, best first

    @property
    def text(self) -> str:
        return self.hypotheses[0].text

    @property
    def score(self) -> float:
        return self.hypotheses[0].score


class Translator:
    """A checkpoint, or an ensemble of them, ready for use. Threads may share it."""

    def __init__(self, model: LoadedModel) -> None:
        """Use `Translator.load`."""
        self._model = model

    @classmethod
    def load(
        cls, model: PathLike | Sequence[PathLike], config: PathLike | None = None, **options: Any
    ) -> Self:
        """`model` is a path, a URL, a `save_model` prefix or `hf://org/name`; a list is an ensemble.

        The keywords are the flags of `onmtlite translate`.
        """
        if not model:
            raise UserError("No checkpoint was named.")
        with our_errors():
            resolved = config_of("translate", {"config": config, "model": model, **options})
            resolved.mark_used(["model"])
            loaded = LoadedModel(resolved.given["model"], resolved)
        loaded.note_unread()
        return cls(loaded)

    def translate(
        self, lines: Iterable[Input], *, prefixes: Iterable[str] | None = None, **options: Any
    ) -> list[Translation]:
        """One translation for each line, in order. Each output starts with its line's prefix, if given.

        The keywords change the options of the search, for this call alone.
        """
        job = self._model.job_with(config_of("translate", options).given if options else {})
        sources = self._sources(lines)
        if prefixes is not None:
            sources = [line._replace(prefix=text) for line, text in _paired(sources, prefixes, "prefixes")]
        return [_translation(result, job.attention) for result in self._results(sources, job)]

    def translate_document(self, content: bytes, name: str, **options: Any) -> bytes:
        """A PO, XLIFF, HTML, Markdown, SRT or text file, as its name says, with only its text changed."""
        job = replace(
            self._model.job_with(config_of("translate", options).given if options else {}), name=name
        )
        with our_errors():
            return translate_document(
                content, name, partial(self._model.segments.translate_segments, job=job)
            )

    def transcribe(self, recording: Input, **options: Any) -> Iterator[TimedText]:
        """With Whisper: the segments of a recording of any length, as they are heard."""
        job = self._model.job_with(config_of("translate", options).given if options else {})
        with our_errors():
            for window in self._model.transcriber("transcribe").listen(self._sources([recording])[0], job):
                yield from window.segments

    def score(self, sources: Iterable[Input], targets: Iterable[str]) -> list[float]:
        """The natural log-probability of each target given its source, the end token included."""
        pairs = [
            line._replace(reference=text)
            for line, text in _paired(self._sources(sources), targets, "targets")
        ]
        scores = []
        for number, result in enumerate(self._results(pairs, replace(self._model.job, searches=False)), 1):
            if not result.source or not result.gold:
                raise UserError(f"input:{number}: the source is empty, so nothing can be scored against it.")
            scores.append(result.gold.log_prob)
        return scores

    def _sources(self, lines: Iterable[Input]) -> list[Line]:
        is_text, sources = self._model.lines.lexicon.src.is_text, []
        for number, line in _numbered(lines, "lines"):
            if isinstance(line, bytes) and not is_text:
                sources.append(Line("the file", content=line))
            else:
                is_path = isinstance(line, os.PathLike) and not is_text
                sources.append(Line(_text(os.fspath(line) if is_path else line, number)))
        return sources

    def _results(self, lines: Sequence[Line], job: TranslationJob) -> Iterator[Result]:
        remarks = RemarkSummary()
        with our_errors():
            for number, result in enumerate(self._model.segments.translate(lines, job), 1):
                if not result.fits:
                    raise UserError(f"input:{number}: too large for {self._model.lines.size_limit}.")
                remarks.add(number, result.remarks)
                yield result
        remarks.warn("the input")


def _translation(result: Result, aligns: bool) -> Translation:
    return Translation(result.source, [_hypothesis(output, aligns) for output in result.outputs])


def _hypothesis(output: Output, aligns: bool) -> Hypothesis:
    plain = output.text, list(output.tokens), float(output.score), float(output.log_prob), output.was_cut
    if not aligns:
        return Hypothesis(*plain)
    attention = np.zeros((0, 0), np.float32) if output.attention is None else output.attention
    return Hypothesis(*plain, output.links, attention)


def _numbered(lines: Iterable[Any], name: str) -> Iterable[tuple[int, Any]]:
    if isinstance(lines, str | bytes) or not isinstance(lines, Iterable):
        raise UserError(f"Give the {name} as a list, even if there is only one.")
    return enumerate(lines, 1)


def _text(line: Any, number: int) -> str:
    if not isinstance(line, str):
        raise UserError(f"input:{number}: expected text, but got {type(line).__name__}.")
    try:
        line.encode()
    except UnicodeEncodeError:
        raise UserError(f"input:{number}: holds a lone surrogate, which is not text.") from None
    return line.removeprefix("\ufeff")


def _paired(sources: Sequence[Line], texts: Iterable[str], name: str) -> Iterable[tuple[Line, str]]:
    checked = [_text(text, number) for number, text in _numbered(texts, name)]
    if len(checked) != len(sources):
        raise UserError(f"There are {len(sources)} sources but {len(checked)} {name}.")
    return zip(sources, checked, strict=True)
