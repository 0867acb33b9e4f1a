"""YAML config files. Values stay text, as on the command line, until their option's type reads them."""

import sys
from collections.abc import Collection, Mapping
from typing import Any

import yaml

from onmtlite.errors import UserError
from onmtlite.io.files import atomic_path, read_document
from onmtlite.options import yaml_nodes
from onmtlite.options.corpora import corpora_of
from onmtlite.options.schema import Entry

# These take a mapping, which a flag gives as one word of YAML.
_MAPPINGS = ("data", "src_feats", "src_feats_vocab", "src_onmttok_kwargs", "tgt_onmttok_kwargs")


def read_config(path: str, command: str, commands: Collection[str]) -> tuple[list[Entry], list[Entry]]:
    """The file's top-level entries, which all commands share, and those in the section of `command`."""
    shared = _keys(path, yaml_nodes.compose(read_document(path), path))
    # `shortlist` is both a command and a switch.
    sections = {name for name in commands if name in shared and not _is_switch(shared[name][1])}
    section = _keys(path, shared[command][1]) if command in sections else {}
    return (
        [_entry(path, name, *found) for name, found in shared.items() if name not in sections],
        [_entry(path, name, *found) for name, found in section.items()],
    )


def write_config(path: str, values: Mapping[str, Any]) -> None:
    with atomic_path(path) as temporary:
        temporary.write_text(yaml.safe_dump(dict(values), allow_unicode=True, sort_keys=False), "utf-8")


def read_mapping(option: str, text: str) -> dict[str, Any]:
    """A flat mapping in YAML, which covers Python's way of writing one."""
    found, flag = {}, f"-{option}"
    for name, where, node in yaml_nodes.items(flag, yaml_nodes.compose(text, flag)):
        if yaml_nodes.words(node) is None:
            raise UserError(f"{where}{name} must be a value or a list of values.")
        try:
            found[name] = yaml.constructor.SafeConstructor().construct_object(node, deep=True)
        except (yaml.YAMLError, ValueError):
            raise UserError(f"{where}{name} must be plain text, a number or a switch.") from None
    return found


def _keys(path: str, mapping: yaml.Node | None) -> dict[str, tuple[str, yaml.Node]]:
    """Each key that has a value, with its place in the file."""
    found: dict[str, tuple[str, yaml.Node]] = {}
    for key, where, value in yaml_nodes.items(path, mapping):
        name = key.lower().replace("-", "_")
        if name in found and _entry(path, name, *found[name]).words != _entry(path, name, where, value).words:
            raise UserError(f"{where}{name} was already set to another value at {found[name][0][:-2]}.")
        found[name] = (where, value)
    return found


def _is_switch(node: yaml.Node) -> bool:
    return isinstance(node, yaml.ScalarNode)


def _entry(path: str, name: str, where: str, node: yaml.Node) -> Entry:
    if (words := yaml_nodes.words(node)) is not None:
        return Entry(name, words, where)
    if name not in _MAPPINGS or not isinstance(node, yaml.MappingNode):
        raise UserError(
            f"{where}{name} must be a value or a list of values, or a command's section given once."
        )
    if name == "data":
        corpora_of(node, path)  # now, while errors can name their lines
    one_line = yaml.MappingNode(node.tag, node.value, flow_style=True)
    return Entry(name, (yaml.serialize(one_line, width=sys.maxsize, allow_unicode=True).strip(),), where)
