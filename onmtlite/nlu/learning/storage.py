"""Arranging a model's arrays under names."""

from collections.abc import Iterable

import numpy as np

from onmtlite.nlu.component import Arrays


def prefixed(prefix: str, arrays: Arrays) -> dict[str, np.ndarray]:
    return {f"{prefix}.{name}": array for name, array in arrays.items()}


def under(prefix: str, arrays: Arrays) -> dict[str, np.ndarray]:
    """The way back from `prefixed`."""
    start = f"{prefix}."
    return {name.removeprefix(start): array for name, array in arrays.items() if name.startswith(start)}


def numbered(prefix: str, arrays: Iterable[np.ndarray]) -> dict[str, np.ndarray]:
    return {f"{prefix}.{number}": array for number, array in enumerate(arrays)}


def in_order(prefix: str, arrays: Arrays) -> list[np.ndarray]:
    """The way back from `numbered`."""
    own = under(prefix, arrays)
    return [own[str(number)] for number in range(len(own))]
