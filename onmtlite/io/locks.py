"""One run at a time for each prefix."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from onmtlite.errors import UserError
from onmtlite.io.storage import is_url, plain_path


@contextmanager
def locked(prefix: str, flag: str, waits: bool = False) -> Iterator[None]:
    """The system holds the lock for the process, so a killed run leaves none. Remote stores have no locks."""
    if is_url(prefix := plain_path(prefix)):
        yield
        return
    beside = Path(f"{prefix}.lock")
    lock = FileLock(beside.with_name(f".{beside.name}"), blocking=waits)
    try:
        lock.acquire()
    except Timeout:
        raise UserError(
            f"Another run is writing to {flag} {prefix}. Wait until it ends, or give another {flag}."
        ) from None
    except OSError as error:
        raise UserError(f"{flag}: Cannot write in {beside.parent}: {error.strerror}.") from None
    try:
        yield
    finally:
        lock.release()
