"""Batching concurrent requests, in lanes, so that a short request never queues behind a heavy one.

Costs are rough, and counted in short sentences. They only choose a lane and fill a batch, so they hold for a
model of any size on any machine.
"""

import asyncio
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, Future, InvalidStateError
from contextlib import suppress
from dataclasses import dataclass, field
from threading import Condition, Thread
from typing import Any

import torch

from onmtlite.inference.job import Line, TranslationJob
from onmtlite.inference.results import Result
from onmtlite.inference.segments import SegmentTranslator
from onmtlite.runtime.streams import stream_count, use_threads

SHORT_COST = 8  # of a whole request in the first lane
BATCH_COST = 64  # an input that costs more goes alone, in the last lane
_PAUSE_RATIO = 3  # a batch gives way for at most this many times its last step, so it cannot starve


@dataclass(frozen=True)
class Order:
    """One request. Its lines are numbered from 1, so neither its errors nor its samples depend on others."""

    translator: SegmentTranslator
    job: TranslationJob
    lines: Sequence[Line]
    costs: Sequence[float]
    render: Callable[[int, Result], Any]  # a line's reply; the workers do that too, as it can be slow


@dataclass(eq=False)
class _OrderPart:
    """The lines of an order that go into one batch."""

    order: Order
    numbers: list[int] = field(default_factory=list)
    cost: float = 0
    answer: Future[list[Any]] = field(default_factory=Future)  # cancelled if the client leaves


@dataclass(eq=False)
class _Lane:
    workers: int
    waiting: list[_OrderPart] = field(default_factory=list)  # in order of arrival
    running: int = 0


def _parts(order: Order) -> Iterator[_OrderPart]:
    """Of lines of similar costs."""
    part = _OrderPart(order)
    for cost, number in sorted((cost, number) for number, cost in enumerate(order.costs, 1)):
        if part.numbers and part.cost + cost > BATCH_COST:
            yield part
            part = _OrderPart(order)
        part.numbers.append(number)
        part.cost += cost
    yield part


class Batcher:
    """Each lane has its own threads. Nothing waits for company: a free worker takes what is there."""

    def __init__(self, workers: int, on_batch: Callable[[int], object]) -> None:
        # Two at least, as a request that looks short may still decode for long.
        workers = workers or max(stream_count(torch.device("cpu")), 2)
        share = max(torch.get_num_threads() // workers, 1)
        self._lanes = _Lane(workers), _Lane(workers), _Lane(1)  # the last has one, to bound memory
        self.threads = [
            Thread(target=self._work, args=(lane, share), daemon=True)
            for lane in self._lanes
            for _ in range(lane.workers)
        ]
        self._on_batch = on_batch
        self._changed = Condition()
        self._is_closed = False

    def start(self) -> None:
        for thread in self.threads:
            thread.start()

    def close(self) -> None:
        """Drops the running batches at their next step."""
        with self._changed:
            self._is_closed = True
            self._changed.notify_all()
        for thread in self.threads:
            thread.join()

    async def translate(self, order: Order) -> list[Any]:
        """A large order queues a part at a time, so others get their turns. Cancelling it ends its work."""
        short, middle, long = self._lanes
        usual_lane = short if sum(order.costs) <= SHORT_COST else middle
        parts, replies = _parts(order), dict[int, Any]()

        async def queue_in_turn() -> None:
            for part in parts:
                self._queue(part, long if part.cost > BATCH_COST else usual_lane)
                replies.update(zip(part.numbers, await asyncio.wrap_future(part.answer), strict=True))

        turns = [asyncio.create_task(queue_in_turn()) for _ in range(min(middle.workers, len(order.lines)))]
        try:
            await asyncio.gather(*turns)
        finally:
            for turn in turns:
                turn.cancel()
        return [replies[number] for number in sorted(replies)]

    def _queue(self, part: _OrderPart, lane: _Lane) -> None:
        with self._changed:
            lane.waiting = [*(each for each in lane.waiting if not each.answer.cancelled()), part]
            self._changed.notify_all()

    def _work(self, lane: _Lane, threads: int) -> None:
        use_threads(threads)
        while parts := self._take(lane):
            self._answer(parts, lane)
            del parts  # or an idle worker would keep an unloaded model
            with self._changed:
                lane.running -= 1
                self._changed.notify_all()

    def _take(self, lane: _Lane) -> list[_OrderPart]:
        """The oldest part, and those that can share its batch; none once the batcher is closed."""
        with self._changed:
            self._changed.wait_for(lambda: lane.waiting or self._is_closed)
            if self._is_closed:
                return []
            first, *others = lane.waiting
            taken, room = [first], BATCH_COST - first.cost
            for part in others:
                is_alike = (
                    part.order.translator is first.order.translator and part.order.job == first.order.job
                )
                if is_alike and part.cost <= room:
                    taken.append(part)
                    room -= part.cost
            lane.waiting = [part for part in others if part not in taken]
            lane.running += 1
            return taken

    def _answer(self, parts: Sequence[_OrderPart], lane: _Lane) -> None:
        if not (parts := [part for part in parts if not part.answer.cancelled()]):
            return
        order, between_steps = parts[0].order, self._step_hook(parts, lane)
        lines = [(number, part.order.lines[number - 1]) for part in parts for number in part.numbers]
        try:
            found = order.translator.translate_numbered(lines, order.job, between_steps=between_steps)
            results, replies = iter(list(found)), []
            for part in parts:
                between_steps()
                replies.append([part.order.render(number, next(results)) for number in part.numbers])
        except CancelledError:
            return
        except Exception as error:
            if len(parts) == 1:
                with suppress(InvalidStateError):  # its client has just left
                    parts[0].answer.set_exception(error)
                return
        else:
            self._on_batch(len(lines))
            for part, reply in zip(parts, replies, strict=True):
                with suppress(InvalidStateError):
                    part.answer.set_result(reply)
            return
        half = len(parts) // 2  # until the one at fault fails alone
        self._answer(parts[:half], lane)
        self._answer(parts[half:], lane)

    def _step_hook(self, parts: Sequence[_OrderPart], lane: _Lane) -> Callable[[], None]:
        """Between steps, a batch pauses for the lighter lanes, and ends if nobody waits for it."""
        lighter, resumed = self._lanes[: self._lanes.index(lane)], time.monotonic()

        def between_steps() -> None:
            nonlocal resumed
            with self._changed:
                longest_pause = _PAUSE_RATIO * (time.monotonic() - resumed)
                self._changed.wait_for(lambda: not any(each.running for each in lighter), longest_pause)
            if self._is_closed or all(part.answer.cancelled() for part in parts):
                raise CancelledError
            resumed = time.monotonic()

        return between_steps
