"""Compiled kernels for the CPU. Each has a plain version in torch, which runs where they do not.

The C files beside this one are compiled at their first use, for Linux on x86, and kept in the user's cache.
"""

import ctypes
import logging
import os
import shutil
import struct
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Lock

import torch
from torch import Tensor
from xxhash import xxh3_64_hexdigest

logger = logging.getLogger(__name__)

FLOATS = (torch.float32, torch.bfloat16)
ROWS_PER_ITEM = 32

_SOURCES = Path(__file__).parent
_FLAGS = ["-O3", "-shared", "-fPIC", "-ffp-contract=fast", f"-DROWS_PER_ITEM={ROWS_PER_ITEM}"]
_INSTRUCTIONS = {
    "AVX2": ["-mavx2", "-mfma"],
    "AVX512": ["-mavx2", "-mfma", "-mavx512f", "-mavx512bw", "-mavx512dq", "-mavx512vl"],
}
_ABILITIES = torch.cpu.get_capabilities()
_LEAST_SHARED = 1 << 15  # numbers; for fewer, waking the other threads costs more than it saves
_PLAIN = frozenset([int, bool, float, type(None)])

_building = Lock()
_forms: dict[str, struct.Struct] = {}
_waiting: ContextVar[list[tuple[bytes, object]] | None] = ContextVar("waiting", default=None)


def suit(*tensors: Tensor, dtypes: tuple[torch.dtype, ...] = (torch.float32,)) -> bool:
    """Whether kernels may work on these, which must then have one of these types in common."""
    if torch.compiler.is_compiling() or (dtype := tensors[0].dtype) not in dtypes:
        return False
    for x in tensors:
        if not x.is_cpu or x.dtype != dtype:
            return False
    return library() is not None


def run(name: str, items: int, size: int, *fields: Tensor | int | float | None) -> None:
    """Share a kernel's items, which read about `size` numbers in all, among torch's threads.

    `fields` fill its struct. It gets only a tensor's address, so shapes and strides are the caller's care.
    """
    if (form := _forms.get(name)) is None:
        form = _forms[name] = struct.Struct("5q" + "".join("d" if type(x) is float else "q" for x in fields))
    words = [x.data_ptr() if type(x) not in _PLAIN else x or 0 for x in fields]  # type: ignore[union-attr]
    # All or one, as OpenMP ends and starts threads whenever their number changes.
    threads = torch.get_num_threads() if size >= _LEAST_SHARED and items > 1 else 1
    job = form.pack(_address(library(), name), threads, 8 * (len(fields) + 2), 0, items, *words)
    if (waiting := _waiting.get()) is None:
        _run_jobs(job)
    else:
        waiting.append((job, fields))


@contextmanager
def deferred() -> Iterator[None]:
    """Kernels run only at the end, in one call. Until then, nothing else may touch what they write."""
    waiting: list[tuple[bytes, object]] = []  # which keeps their tensors alive
    token = _waiting.set(waiting)
    try:
        yield
    finally:
        _waiting.reset(token)
    _run_jobs(b"".join([job for job, _ in waiting]))


def _run_jobs(jobs: bytes) -> None:
    _loaded().run_jobs(jobs, ctypes.c_int64(len(jobs)), _process().GOMP_parallel)


@cache
def _address(loaded: ctypes.CDLL, name: str) -> int | None:
    return ctypes.cast(getattr(loaded, name), ctypes.c_void_p).value


def blocks(rows: int) -> int:
    """The items of a kernel that takes `ROWS_PER_ITEM` rows at a time."""
    return -(-rows // ROWS_PER_ITEM)


def constant(name: str) -> int:
    return ctypes.c_int64.in_dll(_loaded(), name).value


def _loaded() -> ctypes.CDLL:
    loaded = library()
    assert loaded
    return loaded


@cache
def _process() -> ctypes.CDLL:
    """It holds the OpenMP library that torch loaded."""
    return ctypes.CDLL(None)


@cache
def library() -> ctypes.CDLL | None:
    instructions = torch.backends.cpu.get_cpu_capability()
    is_wanted = os.environ.get("ONMTLITE_KERNELS") != "0" and instructions in _INSTRUCTIONS
    if not (is_wanted and sys.platform == "linux" and hasattr(_process(), "GOMP_parallel")):
        return None
    if not (compiler := _compiler()):
        logger.info("With no C compiler here, the CPU is slower than it could be; install onmtlite[kernels].")
        return None
    try:
        with _building:
            return build(compiler, instructions)
    except (OSError, subprocess.CalledProcessError) as error:
        cause = getattr(error, "stderr", None) or str(error)
        logger.warning(
            "The CPU's kernels are not used, which is slower. They need a compiler and a writable ~/.cache "
            "or XDG_CACHE_HOME: %s",
            cause.strip().partition("\n")[0],
        )
        return None


def _compiler() -> list[str]:
    if find_spec("ziglang"):
        return [sys.executable, "-m", "ziglang", "cc"]
    return ["cc"] if shutil.which("cc") else []


def build(compiler: list[str], instructions: str) -> ctypes.CDLL:
    flags = _FLAGS + _INSTRUCTIONS[instructions]
    if instructions == "AVX512":
        flags += [f"-mavx512{name}" for name in ("vnni", "bf16") if _ABILITIES.get(f"avx512_{name}")]
    if "ziglang" in compiler:
        flags.append("-mcpu=x86_64")  # by default it uses all that this processor has, and caches are shared
    sources = sorted(_SOURCES.glob("*.[ch]"))
    key = xxh3_64_hexdigest(" ".join(flags).encode() + b"".join(map(Path.read_bytes, sources)))
    path = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "onmtlite", f"{key}.so")
    if not path.exists():
        logger.info("Compiling kernels for this CPU, once.")
        path.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=path.parent) as folder:  # other processes may be building it too
            built = Path(folder, path.name)
            files = [str(source) for source in sources if source.suffix == ".c"]
            subprocess.run(
                [*compiler, *flags, *files, "-lm", "-o", built], capture_output=True, text=True, check=True
            )
            built.replace(path)
    return ctypes.CDLL(str(path))
