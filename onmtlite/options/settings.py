"""A config that a program may change as it goes along. The toolkit itself uses only the frozen one."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

from onmtlite.options.config import Config, Group, Origin


class Settings:
    def __init__(self, given: Mapping[str, Any], preset: Mapping[str, Any] | None = None) -> None:
        self.config = Config(given, preset)

    @property
    def given(self) -> dict[str, Any]:
        return self.config.given

    @property
    def preset(self) -> dict[str, Any]:
        return self.config.values(Origin.PRESET)

    def inherit(self, values: Mapping[str, Any]) -> None:
        """Let `values` stand in for the defaults, as a checkpoint's do for a resumed run."""
        self.config = self.config.with_values(Origin.CHECKPOINT, values)

    def withdraw(self, *names: str) -> None:
        """Forget the preset's values for these options."""
        self.config = self.config.without(names, Origin.PRESET)

    def excuse(self, names: Iterable[str]) -> None:
        self.config.mark_used(names)

    def read(self, group: type[Group], defaults: Mapping[str, Any] | None = None) -> Group:
        return self.config.read(group, defaults)

    def note_unread(self, idle: Collection[str] = ()) -> None:
        self.config.note_unread(idle)
