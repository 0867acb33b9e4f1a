"""The NLU model that a server holds: its batches, and its replacement by another."""

import logging
import os
from collections import deque
from collections.abc import Collection
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from threading import Lock
from typing import Any

from onmtlite.io.storage import is_url
from onmtlite.nlu import Interpreter
from onmtlite.nlu.store.locations import find_model
from onmtlite.serving.guard import Refusal, ServerMetrics

logger = logging.getLogger(__name__)

BATCH_CHARACTERS = 2000  # so that no message waits long for the rest of its batch

Parse = dict[str, Any]


class ServedNluModel:
    """A free worker takes the messages that are waiting, so batches form only under load."""

    def __init__(
        self, interpreter: Interpreter, allow: Collection[str], workers: int, metrics: ServerMetrics
    ) -> None:
        self.interpreter, self._allow, self._metrics = interpreter, allow, metrics
        path = interpreter.path
        self._folder = Path(path).parent.resolve() if path and not is_url(path) else None
        self._workers, self._waiting = ThreadPoolExecutor(workers), deque[tuple[str, Future[Parse]]]()
        self._taking, self._loading = Lock(), Lock()

    def parse(self, text: str) -> Future[Parse]:
        self._waiting.append((text, future := Future[Parse]()))
        self._workers.submit(self._work)
        return future

    def _work(self) -> None:
        batch: list[Any] = []
        size = 0
        with self._taking:
            while self._waiting and (not batch or size + len(self._waiting[0][0]) <= BATCH_CHARACTERS):
                text, future = self._waiting.popleft()
                if future.set_running_or_notify_cancel():  # unless its client has left
                    batch.append((text, future))
                    size += len(text)
        if batch:
            self._metrics.batch_lines.observe(len(batch))
            self._answer(batch)

    def _answer(self, batch: list[tuple[str, Future[Parse]]]) -> None:
        try:
            results = list(self.interpreter.parse_many(text for text, _ in batch))
        except Exception as error:
            if len(batch) == 1:
                batch[0][1].set_exception(error)
            else:  # only the message that caused it fails
                for waiting in batch:
                    self._answer([waiting])
        else:
            for (_, future), result in zip(batch, results, strict=True):
                future.set_result(result)

    def replace(self, name: str) -> None:
        """The old model answers until the new one is ready, and goes on if that cannot be loaded."""
        with self._loading:
            self.interpreter = Interpreter.load(self._find(name), self._allow)
            logger.info("Now serving %s.", self.interpreter.path)

    def _find(self, name: str) -> str:
        """A file's name, or a path from the working folder. The folder itself stands for its newest model."""
        if not self._folder:
            raise Refusal(400, "Only a model in a local folder can be replaced.")
        for given in () if "\0" in name else (name, self._folder / name):
            path = Path(os.path.realpath(given))
            if path == self._folder:
                path = Path(find_model(path)).resolve()
            if path.parent == self._folder and os.path.isfile(path):
                return str(path)
        raise Refusal(400, "model_file must name a model in the folder of the one that is being served.")
