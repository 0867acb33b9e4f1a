"""Showing how far a long job has come."""

import logging
from collections.abc import Iterable, Iterator
from typing import Self, TypeVar

logger = logging.getLogger(__name__)

Item = TypeVar("Item")

_LINES = 4


class Progress:
    """A bar on a terminal, and otherwise a few log lines. Nothing, unless INFO is being logged."""

    def __init__(self, title: str, total: int) -> None:
        from tqdm import tqdm

        is_hidden = None if logger.isEnabledFor(logging.INFO) else True  # None leaves it to the terminal
        self._bar = tqdm(desc=title, total=total, leave=False, disable=is_hidden)
        self._title, self._total, self._done = title, total, 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._bar.close()

    def advance(self) -> None:
        self._bar.update()
        before, self._done = self._done, self._done + 1
        if self._bar.disable and self._done * _LINES // self._total > before * _LINES // self._total:
            logger.info("%s: %d%% done.", self._title, 100 * self._done // self._total)


def with_progress(items: Iterable[Item], title: str, total: int) -> Iterator[Item]:
    with Progress(title, total) as progress:
        for item in items:
            yield item
            progress.advance()
