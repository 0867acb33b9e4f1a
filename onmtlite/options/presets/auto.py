"""The rules of `-preset auto`. They read the amount of data and of compute, and never the clock."""

import math
from bisect import bisect
from typing import Any, NamedTuple

CPU_THREAD_FLOPS = 5e10  # that training reaches, a second
GPU_FLOPS = 5e13
FEWEST_STEPS = 1000  # with less compute than this, smaller batches learn more
SMALLEST_BATCH = 1024

# Each table gives a value from a threshold on.
SUBWORDS_BY_SOURCE_BYTES = {0: 1200, 3e5: 2000, 1e6: 4000, 2e7: 8000, 3e8: 32000}
DROPOUT_BY_EPOCHS = {0: 0.1, 30: 0.15, 100: 0.2}


class Size(NamedTuple):
    preset: str
    weights: float
    fewest_tokens: float  # of target text; with less data it overfits
    fewest_seen: float  # target tokens in all epochs; with less compute a smaller model is better


SIZES = (
    Size("tiny", 1.6e6, 0, 0),
    Size("small", 8.4e6, 1e6, 2e7),
    Size("base", 6e7, 2e7, 4e8),
    Size("big", 2.1e8, 3e8, 3e9),
)


def subword_count(source_bytes: int, characters: int) -> int:
    """A large alphabet, such as that of Chinese, needs room of its own."""
    return max(_at(SUBWORDS_BY_SOURCE_BYTES, source_bytes), characters * 3 // 2)


def choose_size(tokens: float, flops: float) -> Size:
    """The largest that the data and the compute suffice for. `flops` is infinite without -train_minutes."""
    return [
        size for size in SIZES if tokens >= size.fewest_tokens and _seen(size, flops) >= size.fewest_seen
    ][-1]


def fitted_values(size: Size, recipe: dict[str, Any], tokens: float, flops: float) -> dict[str, Any]:
    """The batch size and dropout. `recipe` is the size's preset, with the user's options on top."""
    steps = recipe.get("train_steps") or math.inf
    seen = min(_seen(size, flops), steps * recipe["batch_size"])
    batch = recipe["batch_size"]
    while batch > SMALLEST_BATCH and _seen(size, flops) / batch < FEWEST_STEPS:
        batch //= 2
    return {"batch_size": batch, "dropout": _at(DROPOUT_BY_EPOCHS, seen / tokens)}


def _seen(size: Size, flops: float) -> float:
    return flops / (6 * size.weights)


def _at(table: dict[Any, Any], amount: float) -> Any:
    return list(table.values())[bisect(list(table), amount) - 1]
