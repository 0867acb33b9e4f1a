"""Watching the worker processes, so that one failure ends them all at once and is the one reported."""

import multiprocessing
import os
import signal
import threading
import time
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from typing import NamedTuple

from torch.distributed import DistNetworkError, DistStoreError

from onmtlite.errors import Stopped, UserError, WorkerCrash

_BEAT_SECONDS = 0.25
_MISSED_BEATS = 30
_USUAL_CAUSES = {  # by name, as Windows lacks SIGKILL
    "SIGKILL": ", as when memory runs out",
    "SIGABRT": ", as when NCCL has waited for another rank longer than -timeout",
}
_GRACE_SECONDS = 0.5  # for the first cause to arrive, as the other ranks fail too when it does


class LostContact(UserError):
    """Another rank has gone, or has not come in time."""


class Failure(NamedTuple):
    time: float
    error: BaseException


@dataclass
class Worker:
    process: BaseProcess
    pipe: Connection  # brings heartbeats, and at most one `Failure`
    meetings: int | None = None  # as of its last heartbeat
    missed_beats: int = 0
    failure: Failure | None = None

    def listen(self) -> None:
        self.missed_beats += self.meetings is not None and self.process.is_alive()
        with suppress(EOFError, OSError):
            while self.pipe.poll():
                message = self.pipe.recv()
                if isinstance(message, Failure):
                    self.failure = message
                else:
                    self.meetings, self.missed_beats = message, 0


class ErrorHandler(threading.Thread):
    """Ends when the workers have. A killed worker sends nothing, so it watches exits and heartbeats too."""

    def __init__(self, workers: Mapping[int, Worker], timeout: float) -> None:
        super().__init__(daemon=True)
        self._missed_at_start = max(timeout / _BEAT_SECONDS, _MISSED_BEATS)  # CUDA starts with the GIL held
        self._workers = workers
        self.error: BaseException | None = None

    def run(self) -> None:
        try:
            while True:
                # Silence is counted in rounds, not by the clock, so a suspended job has not failed.
                time.sleep(_BEAT_SECONDS)
                running = any(worker.process.is_alive() for worker in self._workers.values())
                if self._diagnose():
                    time.sleep(_GRACE_SECONDS)
                    self.error = self._diagnose()
                    return
                if not running:
                    self.error = next((w.failure.error for w in self._workers.values() if w.failure), None)
                    return
        finally:
            for worker in self._workers.values():
                worker.process.kill()
                worker.process.join()

    def _diagnose(self) -> BaseException | None:
        statuses = {rank: worker.process.exitcode for rank, worker in self._workers.items()}
        for worker in self._workers.values():
            worker.listen()
        for rank, worker in self._workers.items():
            if (status := statuses[rank]) and not worker.failure:
                if status == -signal.SIGTERM:  # before its first step, so there was nothing to save
                    return Stopped(-status)
                if status > 0:
                    return UserError(f"Rank {rank} exited with {status}.")
                name = signal.Signals(-status).name
                return UserError(f"Rank {rank} was killed by {name}{_USUAL_CAUSES.get(name, '')}.")
            if worker.missed_beats > (_MISSED_BEATS if worker.meetings else self._missed_at_start):
                return UserError(f"Rank {rank} has stopped responding.")
        failed = [(w.failure.time, rank, w.failure.error) for rank, w in self._workers.items() if w.failure]
        failed = [failure for failure in failed if not isinstance(failure[2], Stopped)]
        if not failed:
            return None
        _, rank, error = min(failed)
        reached = self._workers[rank].meetings or 0
        behind = [
            other for other, w in self._workers.items() if not w.failure and (w.meetings or 0) < reached
        ]
        if behind and isinstance(error, LostContact) and "timed out" in str(error).lower():
            return UserError(f"Rank {behind[0]} hangs: rank {rank} waited for it longer than -timeout.")
        return type(error)(f"Rank {rank}: {error}")


@contextmanager
def naming_lost_contact() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        if not isinstance(error, DistNetworkError | DistStoreError) and "gloo/transport" not in str(error):
            raise
        cause = "it timed out" if "timed out" in str(error).lower() else str(error).partition("\n")[0]
        raise LostContact(f"Lost contact with another rank ({cause}); see its machine's log.") from None


def report_to_parent(work: Callable[[], None], meetings: Callable[[], int], pipe: Connection) -> None:
    """The worker's side. It ends the process, without waiting for peers that may be gone."""
    sending = threading.Lock()
    parent = multiprocessing.parent_process()
    assert parent

    def beat() -> None:
        with suppress(OSError):
            while parent.is_alive():
                with sending:
                    pipe.send(meetings())
                parent.join(_BEAT_SECONDS)
        os._exit(1)  # no worker outlives its parent

    threading.Thread(target=beat, daemon=True).start()
    error: BaseException
    try:
        with naming_lost_contact():
            work()
        os._exit(0)
    except (Stopped, LostContact) as own:
        error = own
    except (UserError, OSError) as problem:
        error = UserError(str(problem))
    except BaseException:
        error = WorkerCrash(traceback.format_exc())
    with sending:
        pipe.send(Failure(time.time(), error))
    os._exit(1)
