"""Starting a worker process from any program."""

import multiprocessing
import sys
from collections.abc import Callable
from multiprocessing.process import BaseProcess
from pathlib import Path
from threading import Lock
from typing import Any

from onmtlite.io.storage import scratch_folder
from onmtlite.registry import outside_modules

_starting = Lock()


def spawn(target: Callable[..., object], *arguments: Any) -> BaseProcess:
    """Python would first run the caller's script again, which few scripts expect.

    So the script is hidden, unless it defines components that the worker may need.
    """
    process = multiprocessing.get_context("spawn").Process(
        target=_begin, args=(scratch_folder(), target, *arguments)
    )
    with _starting:
        script = vars(sys.modules["__main__"])
        names = () if "__main__" in outside_modules() else ("__spec__", "__file__")
        hidden = {name: script[name] for name in names if name in script}
        script.update(dict.fromkeys(hidden))
        try:
            process.start()
        finally:
            script.update(hidden)
    return process


def _begin(scratch: Path, target: Callable[..., object], *arguments: Any) -> None:
    scratch_folder(scratch)
    target(*arguments)
