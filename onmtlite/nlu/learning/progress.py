"""Showing how far a long job has come."""

import logging
from collections.abc import Iterable, Iterator
from typing import TypeVar

logger = logging.getLogger(__name__)

Item = TypeVar("Item")

_LINES = 5


def with_progress(items: Iterable[Item], title: str, total: int) -> Iterator[Item]:
    """A bar on a terminal, and otherwise a few log lines. Nothing, unless INFO is being logged."""
    from tqdm import tqdm

    is_hidden = None if logger.isEnabledFor(logging.INFO) else True  # None leaves it to the terminal
    with tqdm(desc=title, total=total, leave=False, disable=is_hidden) as bar:
        for done, item in enumerate(items, 1):
            yield item
            bar.update()
            if bar.disable and done * _LINES // total > (done - 1) * _LINES // total:
                logger.info("%s: %d%% done.", title, 100 * done // total)
