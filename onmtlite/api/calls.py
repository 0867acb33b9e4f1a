"""What the API's functions share: keywords as options, and errors as ours."""

import json
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from importlib import import_module
from typing import Any

from onmtlite.api.arguments import Arguments, catalogued_schema, declared_schema
from onmtlite.errors import UserError, explain_os_error
from onmtlite.options import Config
from onmtlite.options.schema import Entry, Schema

PathLike = str | os.PathLike[str]

_MODULES = {"preprocess": "preprocessing", "train": "training", "translate": "translation"}


def arguments_of(command: str, options: Mapping[str, Any]) -> Arguments:
    """A keyword is read as the flag of that name is. None leaves it out."""
    entries = [Entry(name, _words(name, value)) for name, value in options.items() if value is not None]

    def schema_of(name: str, has_plugins: bool) -> Schema:
        if name not in _MODULES or not (name == command or has_plugins):
            return catalogued_schema(name)
        declared = declared_schema(import_module(f"{__package__}.{_MODULES[name]}").OPTIONS)
        # What only the command reads, such as -log_file, is accepted and reported as having no effect.
        return Schema([*catalogued_schema(name).values(), *declared.values()])

    return Arguments(command, entries, schema_of)


def config_of(command: str, options: Mapping[str, Any]) -> Config:
    config = arguments_of(command, options).resolve()
    if "save_config" in config.given:
        raise UserError("-save_config is for the command line.")
    config.mark_used(["plugins"])
    return config


@contextmanager
def our_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UserError(explain_os_error(error)) from error


def _words(name: str, value: Any) -> tuple[str, ...]:
    plain = _plain(value)
    if isinstance(plain, dict):
        return (json.dumps(plain, ensure_ascii=False),)
    words = tuple(map(str, plain if isinstance(plain, list) else [plain]))
    if any("\0" in word for word in words):
        raise UserError(f"-{name} holds a NUL character.")
    return words


def _plain(value: Any) -> Any:
    """As JSON has it."""
    if hasattr(value, "tolist"):  # NumPy's and torch's
        return value.tolist()
    if isinstance(value, str | bytes | os.PathLike):
        return os.fsdecode(value)
    if isinstance(value, Mapping):
        return {str(key): _plain(each) for key, each in value.items()}
    if isinstance(value, Iterable):
        return list(map(_plain, value))
    return value if value is None or isinstance(value, int | float) else str(value)
