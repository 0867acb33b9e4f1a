"""Choosing the source and the target among a file's columns or languages."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from onmtlite.errors import UserError

_USUAL_PAIRS = (
    ("src", "tgt"),
    ("src", "trg"),
    ("source", "target"),
    ("source_text", "target_text"),
    ("input", "output"),
    ("input", "target"),
    ("article", "highlights"),
    ("document", "summary"),
    ("text", "summary"),
)
_LANGUAGE = re.compile(r"([a-z]{2,3}|[A-Z]{2})([-_][A-Za-z]{2,4})*")
_METADATA = re.compile(r"(.*[_.])?(id|speaker|duration|offset|folder)", re.IGNORECASE)
_MOST_LISTED = 40


def matching(wanted: str, names: Iterable[str]) -> list[str]:
    """The closest matches: `en` finds en, else EN, else translation.en, else en-US and en_GB."""
    plain, names = _plain(wanted), list(names)
    endings = {name: _plain(name).rpartition(".")[2] for name in names}
    return (
        [name for name in names if name == wanted]
        or [name for name in names if _plain(name) == plain]
        or [name for name in names if endings[name] == plain]
        or [n for n in names if endings[n].startswith(f"{plain}-") and is_language(n.rpartition(".")[2])]
    )


def _plain(name: str) -> str:
    return name.casefold().replace("_", "-")


def is_language(name: str) -> bool:
    return bool(_LANGUAGE.fullmatch(name))


@dataclass(frozen=True)
class Columns:
    """Those of one file."""

    path: str
    names: Sequence[str]
    noun: str = "column"
    hint: str = ""  # another way to choose

    def named(self, flag: str, wanted: str) -> str:
        if len(found := matching(wanted, self.names)) == 1:
            return found[0]
        if found:
            raise UserError(f"{self.path}: {flag} {wanted} could be {' or '.join(found)}; name one in full.")
        raise UserError(f"{self.path} has no {self.noun} {wanted} for {flag}. It has {self._listed}.")

    def first_of(self, usual: Iterable[str]) -> str | None:
        return next((found[0] for name in usual if len(found := matching(name, self.names)) == 1), None)

    def usual_pair(self) -> tuple[str, str] | None:
        pairs = ((self.first_of([src]), self.first_of([tgt])) for src, tgt in _USUAL_PAIRS)
        return next(((src, tgt) for src, tgt in pairs if src and tgt), None)

    def other_than(self, name: str) -> str | None:
        """The only one left, or the only other language."""
        rest = [other for other in self.names if other != name and not _METADATA.fullmatch(other)]
        if len(rest) > 1 and is_language(name.rpartition(".")[2]):
            rest = [other for other in rest if is_language(other.rpartition(".")[2])]
        return rest[0] if len(rest) == 1 else None

    def unclear(self, flags: Sequence[str]) -> UserError:
        return UserError(
            f"{self.path} has the {self.noun}s {self._listed}. Choose with {' and '.join(flags)}.{self.hint}"
        )

    @property
    def _listed(self) -> str:
        more = len(self.names) - _MOST_LISTED
        return ", ".join(name[:60] for name in self.names[:_MOST_LISTED]) + f" and {more} more" * (more > 0)
