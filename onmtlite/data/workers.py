"""Processes that each hold a copy of one function, and apply it to jobs.

Each has a pipe of its own, so one that dies takes only its jobs with it. A shared queue would break or hang.
"""

import multiprocessing
import os
import pickle
import signal
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from typing import Any, Generic, Self, TypeVar

from onmtlite.errors import UserError
from onmtlite.registry import load_plugins
from onmtlite.runtime.processes import spawn

Outcome = TypeVar("Outcome")


class Workers(Generic[Outcome]):
    """A context manager. A process starts with its first job, and ends when its parent does."""

    def __init__(
        self, count: int, work: Callable[..., Outcome], plugins: Sequence[str] = (), niceness: int = 0
    ) -> None:
        self._work, self._arguments = pickle.dumps(work), (plugins, niceness)
        self._threads, self._own = ThreadPoolExecutor(count), threading.local()
        self._processes: list[BaseProcess] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        for process in self._processes:
            process.kill()
        self._threads.shutdown()
        for process in self._processes:
            process.kill()  # it may have started meanwhile
            process.join()

    def submit(self, *job: Any) -> Future[Outcome]:
        return self._threads.submit(self._ask, job)

    def _ask(self, job: tuple) -> Outcome:
        try:
            if not hasattr(self._own, "pipe"):
                self._start()
            self._own.pipe.send(job)
            outcome = self._own.pipe.recv()
        except (EOFError, ConnectionError):
            raise UserError("A worker process was ended from outside, perhaps for lack of memory.") from None
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    def _start(self) -> None:
        self._own.pipe, theirs = multiprocessing.Pipe()
        with theirs:
            self._processes.append(spawn(_serve, theirs, *self._arguments))
        self._own.pipe.send_bytes(self._work)


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _serve(pipe: Connection, plugins: Sequence[str], niceness: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent answers Ctrl-C
    if hasattr(os, "nice"):
        os.nice(niceness)
    load_plugins(plugins)  # first, as the function may hold their classes
    with suppress(EOFError, ConnectionError):
        work = pipe.recv()
        while True:
            job = pipe.recv()
            try:
                outcome = work(*job)
            except Exception as error:
                outcome = error
            pipe.send(outcome)
