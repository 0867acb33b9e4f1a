"""YAML config files. Values stay text, as on the command line, until their option's type reads them."""

from collections.abc import Collection, Mapping
from typing import Any

import yaml

from onmtlite.errors import UserError
from onmtlite.files import atomic_path, read_lines
from onmtlite.options.schema import Entry

_NULL = "tag:yaml.org,2002:null"


def read_config(path: str, command: str, commands: Collection[str]) -> tuple[list[Entry], list[Entry]]:
    """The file's top-level entries, which all commands share, and those in the section of `command`."""
    try:
        root = yaml.compose("\n".join(read_lines(path)), yaml.SafeLoader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise UserError(f"{path}:{line}: not valid YAML: {error.problem}.") from None
    except yaml.YAMLError as error:
        raise UserError(f"{path}: not valid YAML: {str(error).splitlines()[0]}.") from None
    except RecursionError:
        raise UserError(f"{path}: nested too deeply for a config file.") from None
    shared = _keys(path, root)
    # `shortlist` is both a command and a switch.
    sections = {name for name in commands if name in shared and not _is_switch(shared[name][1])}
    section = _keys(path, shared[command][1]) if command in sections else {}
    return (
        [_entry(name, *found) for name, found in shared.items() if name not in sections],
        [_entry(name, *found) for name, found in section.items()],
    )


def write_config(path: str, values: Mapping[str, Any]) -> None:
    with atomic_path(path) as temporary:
        temporary.write_text(yaml.safe_dump(dict(values), allow_unicode=True, sort_keys=False), "utf-8")


def _keys(path: str, mapping: yaml.Node | None) -> dict[str, tuple[str, yaml.Node]]:
    """Each key that has a value, with its place in the file."""
    if mapping is None:
        return {}
    if not isinstance(mapping, yaml.MappingNode):
        raise UserError(f"{path}:{mapping.start_mark.line + 1}: expected lines of the form `option: value`.")
    found: dict[str, tuple[str, yaml.Node]] = {}
    for key, value in mapping.value:
        where = f"{path}:{key.start_mark.line + 1}: "
        if not isinstance(key, yaml.ScalarNode):
            raise UserError(f"{where}expected the name of an option.")
        name = key.value.lower().replace("-", "_")
        if value.tag == _NULL:
            continue
        if name in found and _entry(name, *found[name]).words != _entry(name, where, value).words:
            raise UserError(f"{where}{name} was already set to another value at {found[name][0][:-2]}.")
        found[name] = (where, value)
    return found


def _is_switch(node: yaml.Node) -> bool:
    return isinstance(node, yaml.ScalarNode)


def _entry(name: str, where: str, node: yaml.Node) -> Entry:
    items = node.value if isinstance(node, yaml.SequenceNode) else [node]
    if all(isinstance(item, yaml.ScalarNode) for item in items):
        return Entry(name, tuple(item.value for item in items), where)
    if name == "data":
        raise UserError(
            f"{where}a `data:` block of corpora is not supported. Give the files to preprocess as "
            "train_src and train_tgt, and set data to its save_data."
        )
    raise UserError(f"{where}{name} must be a value or a list of values, or a command's section given once.")
