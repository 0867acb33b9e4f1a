"""SIGTERM and Ctrl-C as a request to stop at the next safe moment."""

import signal
import threading
from collections.abc import Callable
from typing import Any, Self


class StopRequest:
    """A context manager. A second Ctrl-C does not wait."""

    def __init__(self, on_request: Callable[[], None] = lambda: None) -> None:
        self.signal = 0  # the one that came
        self._on_request = on_request
        self._before: dict[int, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGTERM, signal.SIGINT):
                if signal.getsignal(number) != signal.SIG_IGN:
                    self._before[number] = signal.signal(number, self._note)
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._before.items():
            signal.signal(number, handler)

    def _note(self, number: int, _: object) -> None:
        if self.signal == number == signal.SIGINT:
            raise KeyboardInterrupt
        self.signal = number
        self._on_request()
