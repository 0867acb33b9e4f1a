"""Print the CPU's matmul rate for a -model_dtype in FLOP a second: that of the fastest library and shape.

It is a program of its own because a child's peak memory is never reported below its parent's.
"""

import sys
import time
from collections.abc import Callable
from functools import partial

import numpy as np
import torch
import torch.nn.functional as F

from onmtlite.runtime.devices import has_fast_bf16

SHAPES = ((2048, 256, 1024), (2048, 1024, 1024))  # rows, inputs, outputs
SECONDS = 0.4  # on each


def calls_per_second(matmul: Callable[[], object]) -> float:
    matmul()
    calls, started = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - started) < SECONDS:
        matmul()
        calls += 1
    return calls / elapsed


def main() -> None:
    is_bf16 = sys.argv[1] != "fp32" and has_fast_bf16(torch.device("cpu"))  # as training decides
    dtype, rates = torch.bfloat16 if is_bf16 else torch.float32, []
    for rows, inputs, outputs in SHAPES:
        x, weight = torch.randn(rows, inputs, dtype=dtype), torch.randn(outputs, inputs, dtype=dtype)
        matmuls = [partial(F.linear, x, weight)]
        if torch.backends.mkldnn.is_available():
            matmuls.append(partial(torch.ops.mkldnn._linear_pointwise, x, weight, None, "none", [], ""))
        if not is_bf16:
            matmuls.append(partial(np.matmul, x.numpy(), weight.numpy().T))
        rates += [2 * rows * inputs * outputs * calls_per_second(matmul) for matmul in matmuls]
    print(max(rates))


if __name__ == "__main__":
    main()
