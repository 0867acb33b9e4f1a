"""Command-line flags in OpenNMT's style. argparse would also match prefixes, and so hide typos."""

import re
from collections.abc import Sequence

from onmtlite.errors import UserError
from onmtlite.options.schema import Entry

HELP_FLAGS = ("-h", "-help", "--help")

_FLAG = re.compile(r"--?(?P<name>[A-Za-z][\w-]*)(=(?P<value>.*))?", re.DOTALL)


def read_flags(argv: Sequence[str], first: str | None = None) -> list[Entry]:
    """`-flag v`, `--flag v` and `-flag=v`; a flag takes every word up to the next flag.

    Words before any flag belong to the option `first`.
    """
    flags: list[tuple[str, list[str]]] = []
    for word in argv:
        if flag := _FLAG.fullmatch(word):
            flags.append((flag["name"].replace("-", "_"), [] if flag["value"] is None else [flag["value"]]))
        elif flags:
            flags[-1][1].append(word)
        elif first:
            flags.append((first, [word]))
        else:
            raise UserError(f"Expected a flag such as -config before {word}. Run with -h to see the options.")
    return [Entry(name, tuple(words)) for name, words in flags]
