"""The one error that users are meant to read."""

from collections.abc import Iterable
from difflib import get_close_matches


class UserError(Exception):
    """Something the user can put right. The message says what and how, and needs no traceback."""


def suggestion(typed: str, choices: Iterable[str]) -> str:
    """A sentence to append to an error, or nothing if no choice is close."""
    close = get_close_matches(typed.lower(), list(choices), n=1)
    return f" Did you mean {close[0]}?" if close else ""
