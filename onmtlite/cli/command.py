"""One command with its flags. Each is a module of this package with OPTIONS and run()."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from importlib import import_module
from types import ModuleType

from onmtlite.api.arguments import COMMANDS, Arguments, catalogued_schema, declared_schema
from onmtlite.cli.logs import LogOptions
from onmtlite.errors import UserError
from onmtlite.options import Config, Origin
from onmtlite.options.config_file import write_config
from onmtlite.options.flags import read_flags
from onmtlite.options.reference import help_text
from onmtlite.options.schema import Entry, Schema
from onmtlite.registry import outside_modules

logger = logging.getLogger(__name__)

_MODULES = {"import": "import_model", "inspect": "inspect_model"}  # a keyword, and a module of Python's
# What a word before any flag means.
_FIRST_WORD = {"compare": "systems", "inspect": "model", "score": "hyp", "serve": "model"}


def _module(command: str) -> ModuleType:
    """Imported on demand, as torch loads slowly."""
    return import_module(f"{__package__}.{_MODULES.get(command, command)}")


def schema_of(command: str) -> Schema:
    return declared_schema([*_module(command).OPTIONS, LogOptions])


def _quickest_schema(command: str, has_plugins: bool) -> Schema:
    """The catalog lacks only the components that a plug-in or the calling program has registered."""
    return schema_of(command) if has_plugins or outside_modules() else catalogued_schema(command)


def _as_server_config(entry: Entry) -> Entry:
    """OpenNMT-py's server took its JSON file as -config, and later as -model_config."""
    is_json = entry.name in ("config", "c", "m") and "".join(entry.words).lower().endswith(".json")
    return replace(entry, name="model_config_file") if is_json or entry.name == "model_config" else entry


class Command(Arguments):
    def __init__(self, name: str, argv: Sequence[str]) -> None:
        entries = read_flags(argv, _FIRST_WORD.get(name))
        super().__init__(
            name, list(map(_as_server_config, entries)) if name == "serve" else entries, _quickest_schema
        )

    def help(self) -> str:
        first = f" [{_FIRST_WORD[self.name].upper()}]" if self.name in _FIRST_WORD else ""
        usage = f"onmtlite {self.name}{first} [-config FILE] [options]"
        return help_text(usage, COMMANDS[self.name], self.schema)

    def save_config(self, path: str, config: Config) -> None:
        """With what a checkpoint sets, if the command has a `resolve` that reads one."""
        if config.given.keys() & {"train_from", "model"}:
            try:
                config = getattr(_module(self.name), "resolve", lambda same: same)(config)
            except UserError as error:  # a config may be written before the files that it names
                logger.warning("The checkpoint's options are not shown: %s", error)
        write_config(path, config.without(["save_config"], *Origin))

    def run(self, config: Config) -> None:
        self.require_all(config)
        _module(self.name).run(config)
