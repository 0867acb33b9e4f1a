"""The one check that no path which a command writes is a path that it reads."""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from glob import escape, glob
from itertools import combinations
from pathlib import Path
from typing import Any

from onmtlite.errors import UserError
from onmtlite.io.files import STANDARD_STREAM, is_stream
from onmtlite.io.storage import is_same_file, is_url, plain_path
from onmtlite.options import yaml_nodes
from onmtlite.options.schema import Schema

# The options that name a file to write. Any other text that names a file is taken to be read.
_WRITTEN = ("output", "output_tgt", "rejected", "out", "log_file", "save_config")
_ALSO_WRITTEN = {"build_vocab": ("src_vocab", "tgt_vocab")}
_NOT_READ = ("save_model", "save_data", "src_dir", "tensorboard_log_dir", "plot_attention", "text", "token")
# What is read when an option names a prefix or a folder.
_AFTER_A_PREFIX = ("_step_", ".vocab.pt", ".shards/")
_IN_A_FOLDER = (".pt", ".safetensors", ".bin", ".model", ".spm", ".json", ".yml", ".yaml", ".md")


def check_outputs(command: str, schema: Schema, given: Mapping[str, Any]) -> None:
    """Before anything is written, the log included."""
    values = {
        name: list(_paths(given.get(name, option.field.default)))
        for name, option in schema.items()
        if not option.choices and name not in _NOT_READ
    }
    if "save_model" in schema:  # a run resumes from these
        prefix = given.get("save_model", schema["save_model"].field.default)
        values["save_model"] = glob(f"{escape(plain_path(str(prefix)))}_step_*.pt")
    names = (*_WRITTEN, *_ALSO_WRITTEN.get(command, ()))
    written = {name: path for name in names for path in values.pop(name, ()) if not is_stream(path)}
    for name, path in written.items():
        refuse_overwriting(name, path, values)
    for (name, path), (other, other_path) in combinations(written.items(), 2):
        if other in _WRITTEN and _resolved(path) == _resolved(other_path):
            raise UserError(f"-{name} and -{other} both name {path}; give each its own file.")


def refuse_overwriting(flag: str, output: str, inputs: Mapping[str, Iterable[str]]) -> None:
    """`inputs` has each option's files, folders or prefixes."""
    if is_url(plain_path(output)) or os.path.isfile(plain_path(output)):
        for name, paths in inputs.items():
            if any(_leads_to(path, output) for path in paths):
                raise UserError(f"-{flag} {output} would overwrite the -{name} file; name another file.")


def _leads_to(path: str, file: str) -> bool:
    if is_same_file("/dev/stdin" if path == STANDARD_STREAM else path, file):
        return True
    start, file = _resolved(path.removesuffix(":best")), _resolved(file)
    rest = file.removeprefix(start).replace(os.sep, "/") if file.startswith(start) else ""
    return rest.startswith(_AFTER_A_PREFIX) or (rest.startswith("/") and Path(rest).suffix in _IN_A_FOLDER)


def _resolved(path: str) -> str:
    return path.rstrip("/") if is_url(path := plain_path(path)) else os.path.realpath(path)


def _paths(value: Any) -> Iterator[str]:
    """The strings in an option's value, which may be a mapping in one word of YAML, as a `data:` block is."""
    if isinstance(value, list | tuple):
        for each in value:
            yield from _paths(each)
    elif isinstance(value, dict):
        yield from _paths(list(value.values()))
    elif isinstance(value, str) and value.startswith("{"):
        with suppress(UserError):  # then it is other text, or its own option will say what is wrong
            yield from _paths(yaml_nodes.parse(value, "").value())
    elif isinstance(value, str) and value:
        yield value
