"""Merging concurrent requests into batches. Nothing waits for company: a free worker takes what is there."""

import asyncio
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from threading import Condition, Thread
from typing import Self

import torch

from onmtlite.inference.job import Line, TranslationJob
from onmtlite.inference.results import Result
from onmtlite.inference.translator import LineTranslator
from onmtlite.runtime.streams import stream_count, use_threads

# A worker cannot be interrupted, so it takes little at a time: this many short lines, and fewer long ones.
MOST_LINES = 64
_SHORT_LINE = 100  # characters
_LINES_A_FILE = 8

# Within its own request, so that neither its errors nor its samples depend on others.
Numbered = tuple[int, Line]


@dataclass(eq=False)
class _Ticket:
    translator: LineTranslator
    job: TranslationJob
    lines: Sequence[Numbered]
    weight: int
    answer: Future[list[Result]] = field(default_factory=Future)


def _tickets(translator: LineTranslator, job: TranslationJob, lines: Sequence[Line]) -> Iterator[_Ticket]:
    """Of lines of similar lengths."""
    part: list[Numbered] = []
    total = 0
    for number, line in sorted(enumerate(lines, 1), key=lambda numbered: len(numbered[1].source)):
        weight = 1 + len(line.source) // _SHORT_LINE if line.content is None else _LINES_A_FILE
        if part and total + weight > MOST_LINES:
            yield _Ticket(translator, job, part, total)
            part, total = [], 0
        part.append((number, line))
        total += weight
    yield _Ticket(translator, job, part, total)


class Batcher:
    """A context manager: worker threads, which divide torch's threads between them."""

    def __init__(self, workers: int, on_batch: Callable[[int], object]) -> None:
        count = workers or stream_count(torch.device("cpu"))
        share = max(torch.get_num_threads() // count, 1)
        self._workers = [Thread(target=self._work, args=(share,), daemon=True) for _ in range(count)]
        self._on_batch = on_batch
        self._waiting: list[_Ticket] = []  # in order of arrival
        self._changed = Condition()
        self._is_closed = False

    def __enter__(self) -> Self:
        for worker in self._workers:
            worker.start()
        return self

    def __exit__(self, *_: object) -> None:
        with self._changed:
            self._is_closed = True
            self._changed.notify_all()
        for worker in self._workers:
            worker.join()

    async def translate(
        self, translator: LineTranslator, job: TranslationJob, lines: Sequence[Line]
    ) -> list[Result]:
        """A large request queues a part at a time, so others get their turns, and cancelling it ends it."""
        tickets = _tickets(translator, job, lines)
        results: dict[int, Result] = {}

        async def queue_in_turn() -> None:
            for ticket in tickets:
                answers = await asyncio.wrap_future(self._queue(ticket))
                results.update(zip((number for number, _ in ticket.lines), answers, strict=True))

        turns = [asyncio.create_task(queue_in_turn()) for _ in self._workers[: len(lines)]]
        try:
            await asyncio.gather(*turns)
        finally:
            for turn in turns:
                turn.cancel()
        return [results[number] for number in sorted(results)]

    def _queue(self, ticket: _Ticket) -> Future[list[Result]]:
        with self._changed:
            self._waiting = [*(each for each in self._waiting if not each.answer.cancelled()), ticket]
            self._changed.notify()
        return ticket.answer

    def _work(self, threads: int) -> None:
        use_threads(threads)
        while (tickets := self._take()) is not None:
            self._answer([ticket for ticket in tickets if ticket.answer.set_running_or_notify_cancel()])
            del tickets  # or an idle worker would keep an unloaded model

    def _take(self) -> list[_Ticket] | None:
        """The oldest request, and those that can share its batch."""
        with self._changed:
            self._changed.wait_for(lambda: self._waiting or self._is_closed)
            if not self._waiting:
                return None
            first, *others = self._waiting
            taken, room = [first], MOST_LINES - first.weight
            for ticket in others:
                if (
                    ticket.weight <= room
                    and ticket.translator is first.translator
                    and ticket.job == first.job
                ):
                    taken.append(ticket)
                    room -= ticket.weight
            for ticket in taken:
                self._waiting.remove(ticket)
            return taken

    def _answer(self, tickets: Sequence[_Ticket]) -> None:
        if not tickets:
            return
        numbered = [pair for ticket in tickets for pair in ticket.lines]
        try:
            results = list(tickets[0].translator.translate_numbered(numbered, tickets[0].job))
        except Exception as error:
            if len(tickets) == 1:
                tickets[0].answer.set_exception(error)
                return
        else:
            self._on_batch(len(numbered))
            for ticket in tickets:
                ticket.answer.set_result(results[: len(ticket.lines)])
                results = results[len(ticket.lines) :]
            return
        half = len(tickets) // 2  # until the one at fault fails alone
        self._answer(tickets[:half])
        self._answer(tickets[half:])
