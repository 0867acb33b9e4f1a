"""Processes that each hold a copy of one function, and apply it to jobs."""

import multiprocessing
import os
import pickle
import signal
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ProcessPoolExecutor
from typing import Any, Generic, Self, TypeVar

from onmtlite.registry import load_plugins

Outcome = TypeVar("Outcome")

_work: Callable  # set once in each worker, so that a subword model is loaded only once


class Workers(Generic[Outcome]):
    """A context manager. The processes start with the first jobs."""

    def __init__(
        self, count: int, work: Callable[..., Outcome], plugins: Sequence[str] = (), niceness: int = 0
    ) -> None:
        context, arguments = multiprocessing.get_context("spawn"), (pickle.dumps(work), plugins, niceness)
        self._pool = ProcessPoolExecutor(count, context, initializer=_start, initargs=arguments)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._pool.shutdown(cancel_futures=True)

    def submit(self, *job: Any) -> Future[Outcome]:
        return self._pool.submit(_run, *job)


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _start(work: bytes, plugins: Sequence[str], niceness: int) -> None:
    global _work
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent answers Ctrl-C
    threading.Thread(target=_end_with_parent, daemon=True).start()
    if hasattr(os, "nice"):
        os.nice(niceness)
    load_plugins(plugins)  # first, as the function may hold their classes
    _work = pickle.loads(work)


def _end_with_parent() -> None:
    """A parent that is killed cannot tell its workers to stop."""
    parent = multiprocessing.parent_process()
    assert parent
    parent.join()
    os._exit(1)


def _run(*job: Any) -> Any:
    return _work(*job)
