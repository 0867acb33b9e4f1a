"""Merging concurrent requests into batches. Nothing waits for company: a free worker takes what is there."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from threading import Condition, Thread
from typing import Self

import torch

from onmtlite.inference.results import Result
from onmtlite.inference.translator import Job, Line, LineTranslator
from onmtlite.streams import stream_count, use_threads

MOST_MERGED_LINES = 64
MOST_MERGED_FILES = 8


@dataclass(eq=False)
class _Ticket:
    translator: LineTranslator
    job: Job
    lines: Sequence[Line]
    answer: Future[list[Result]] = field(default_factory=Future)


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

    def submit(self, translator: LineTranslator, job: Job, lines: Sequence[Line]) -> Future[list[Result]]:
        """Cancelling the future takes the lines out of the queue."""
        ticket = _Ticket(translator, job, lines)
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
            is_text = first.translator.lexicon.data_type == "text"
            taken, room = [first], (MOST_MERGED_LINES if is_text else MOST_MERGED_FILES) - len(first.lines)
            for ticket in others:
                if (
                    len(ticket.lines) <= room
                    and ticket.translator is first.translator
                    and ticket.job == first.job
                ):
                    taken.append(ticket)
                    room -= len(ticket.lines)
            for ticket in taken:
                self._waiting.remove(ticket)
            return taken

    def _answer(self, tickets: Sequence[_Ticket]) -> None:
        if not tickets:
            return
        # Each request numbers its own lines, so that neither its errors nor its samples depend on the others.
        numbered = [pair for ticket in tickets for pair in enumerate(ticket.lines, 1)]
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
