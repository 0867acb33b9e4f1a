"""The errors that users are meant to read."""

from collections.abc import Iterable
from difflib import get_close_matches
from importlib.util import find_spec


class UserError(Exception):
    """Something the user can put right. The message says what and how, and needs no traceback."""


class BadLine(UserError):
    """What is wrong with one line, from code that does not know where the line came from."""

    def at(self, place: str) -> UserError:
        return UserError(f"{place}: {self}")


class Stopped(Exception):
    """A signal, whose number is the argument, asked the run to stop."""


class WorkerCrash(Exception):
    """An unexpected error in another process. The message is its traceback."""


def explain_os_error(error: OSError) -> str:
    return f"{error.filename}: {error.strerror}." if error.filename else str(error)


def require_extra(module: str, extra: str) -> None:
    if not find_spec(module):
        # Never the bare name, which would ask a package index for whatever it has under it.
        raise UserError(
            f"This needs onmtlite's `{extra}` extra. In its folder, run pip install '.[{extra}]'; "
            f"for a wheel or a git URL, pip install 'onmtlite[{extra}] @ URL'."
        )


def suggestion(typed: str, choices: Iterable[str]) -> str:
    """A sentence to append to an error, or nothing if no choice is close."""
    close = get_close_matches(typed.lower(), list(choices), n=1)
    return f" Did you mean {close[0]}?" if close else ""
