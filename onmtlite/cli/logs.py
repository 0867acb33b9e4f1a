"""Where the commands' log lines go. Library code only logs; it never configures logging."""

import logging
import sys
import threading
from contextlib import suppress
from logging.handlers import BufferingHandler
from typing import Literal, Self

from pydantic import Field
from tqdm import tqdm

from onmtlite.io.storage import local_only, without_secrets
from onmtlite.options import Options

logger = logging.getLogger(__name__)


class LogOptions(Options):
    """Logging."""

    log_file: str | None = Field(
        None, description="Append the log to this file as well as to standard error."
    )
    log_file_level: Literal["DEBUG", "INFO", "WARNING", "ERROR", "CRITICAL", "NOTSET"] = Field(
        "INFO", description="The least important messages that the file gets."
    )

    def idle(self) -> set[str]:
        return set() if self.log_file else {"log_file_level"}


class _Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return without_secrets(super().format(record))


class _Console(logging.Handler):
    """Writes above any progress bar, and leaves out what the bar shows."""

    def emit(self, record: logging.LogRecord) -> None:
        if not getattr(record, "shown_in_bar", False):
            tqdm.write(self.format(record), file=sys.stderr)


class _LogFile(logging.FileHandler):
    """A log that cannot be written, as on a full disk, is given up; the run matters more."""

    def handleError(self, record: logging.LogRecord) -> None:
        if not isinstance(error := sys.exception(), OSError):
            super().handleError(record)
            return
        self.setLevel(logging.CRITICAL + 1)
        with suppress(OSError):
            self.close()
        logger.warning(
            "Cannot write -log_file %s: %s. Going on without it.", self.baseFilename, error.strerror
        )


class Logs:
    """A context manager around one command."""

    def __enter__(self) -> Self:
        tqdm.set_lock(threading.RLock())  # its own is a semaphore, which a killed worker would leave behind
        self._logger = logging.getLogger("onmtlite")
        self._before = self._logger.handlers, self._logger.level, self._logger.propagate
        self._logger.handlers, self._logger.propagate = [], False
        self._logger.setLevel(logging.INFO)
        self._console = _Console()
        self._add(self._console)
        # For what is logged while the options, -log_file among them, are read.
        self._early = BufferingHandler(sys.maxsize)
        self._add(self._early)
        return self

    def __exit__(self, *_: object) -> None:
        for handler in self._logger.handlers:
            handler.close()
        self._logger.handlers, level, self._logger.propagate = self._before
        self._logger.setLevel(level)

    def show_from(self, level: str) -> None:
        self._console.setLevel(level)

    def configure(self, options: LogOptions) -> None:
        self._logger.removeHandler(self._early)
        if options.log_file:
            local_only(options.log_file, "-log_file").parent.mkdir(parents=True, exist_ok=True)
            self._add(handler := _LogFile(options.log_file, encoding="utf-8"), options.log_file_level)
            for record in self._early.buffer:
                if record.levelno >= handler.level:
                    handler.handle(record)

    def _add(self, handler: logging.Handler, level: str = "NOTSET") -> None:
        handler.setFormatter(_Formatter("[%(asctime)s %(levelname)s] %(message)s"))
        handler.setLevel(level)
        self._logger.addHandler(handler)
