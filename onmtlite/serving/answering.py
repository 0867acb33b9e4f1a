"""From a request's lines or document to its model's results, within the limits. All routes share this."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from typing import Any

from onmtlite.api.decoding import LoadedModel
from onmtlite.documents.formats import Document, Translated
from onmtlite.documents.formats.base import parse_document
from onmtlite.inference.job import Line, Listening, TranslationJob
from onmtlite.inference.results import Result
from onmtlite.inference.segments import translated
from onmtlite.serving.batcher import Batcher, Order
from onmtlite.serving.costs import costs_of
from onmtlite.serving.guard import Refusal
from onmtlite.serving.options import HttpOptions
from onmtlite.serving.pool import ModelPool, ServedModel

_SHORT_DOCUMENT = 10_000  # bytes


@dataclass(frozen=True)
class Answerer:
    pool: ModelPool
    batcher: Batcher
    options: HttpOptions
    _long_parses: ThreadPoolExecutor = field(default_factory=lambda: ThreadPoolExecutor(1))

    async def translate(
        self,
        served: ServedModel,
        lines: Sequence[Line],
        changes: Mapping[str, Any],
        render: Callable[[LoadedModel, Line, Result], Any],
        are_segments: bool = False,
        listening: Listening | None = None,
    ) -> list[Any]:
        """Each line's result as `render` gives it, under these `changes` to the model's options."""
        for number, line in enumerate(lines, 1):
            if max(len(line.source), len(line.prefix)) > self.options.max_line_length:
                raise Refusal(413, f"input:{number}: longer than {self.options.max_line_length} characters.")
        with served.in_use():
            model = await served.load()
            job = _job(served, model, lines[0], changes)
            job = model.segments.for_documents(job) if are_segments else job
            job = replace(job, listening=listening)

            def rendered(number: int, result: Result) -> Any:
                if not result.fits:
                    raise Refusal(413, f"input:{number}: too large for {model.lines.size_limit}.")
                return render(model, lines[number - 1], result)

            costs = costs_of(lines, job, model, self.options)
            return await self.batcher.translate(Order(model.segments, job, lines, costs, rendered))

    async def translate_document(self, served: ServedModel, content: bytes, name: str) -> bytes:
        return (await self.versions(served, await self.parse([content], name)))[0][0]

    async def parse(self, contents: Sequence[bytes], name: str) -> list[Document]:
        """A parser holds the GIL and cannot be stopped, so its input is bounded, and long ones queue."""
        size, limit = sum(map(len, contents)), self.options.max_document
        if size > limit:
            raise Refusal(413, f"The document is larger than {limit} bytes, the server's -max_document.")
        return await asyncio.get_running_loop().run_in_executor(
            self._long_parses if size > _SHORT_DOCUMENT else None,
            lambda: [parse_document(content, name) for content in contents],
        )

    async def versions(
        self, served: ServedModel, documents: Sequence[Document], n_best: int = 1
    ) -> list[list[bytes]]:
        """Of each document: one with every segment's best output, one with the second best, and so on."""
        lines = [Line(segment.text) for document in documents for segment in document.segments]
        changes = {"n_best": n_best}
        outputs = iter(
            await self.translate(served, lines, changes, _ranked, are_segments=True) if lines else ()
        )

        def write(document: Document) -> list[bytes]:
            own = [next(outputs) for _ in document.segments]
            return [document.write([ranked[rank] for ranked in own]) for rank in range(n_best)]

        return await asyncio.to_thread(lambda: list(map(write, documents)))


def _ranked(model: LoadedModel, line: Line, result: Result) -> list[Translated]:
    return [translated(replace(result, outputs=[output])) for output in result.outputs]


def _job(served: ServedModel, model: LoadedModel, first: Line, changes: Mapping[str, Any]) -> TranslationJob:
    name, reads_files = f"Model {served.entry.id}", not model.lines.lexicon.src.is_text
    if reads_files and first.content is None:  # a path would name the server's files
        raise Refusal(415, f"{name} reads files; upload one to translate_file.")
    if not reads_files and first.content is not None:
        raise Refusal(415, f"{name} reads text; send it as JSON to translate.")
    if changes.get("report_align") and not model.has_attention:
        raise Refusal(400, f"{name} has no attention.")
    job = model.job_with(served.entry.search_changes | dict(changes))
    if "beam_size" in changes and job.mbr:
        raise Refusal(400, f"{name} chooses among samples, so it has no beam_size.")
    return job if first.reference is None else replace(job, searches=False)
