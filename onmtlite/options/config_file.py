"""YAML config files. Values stay text, as on the command line, until their option's type reads them."""

from collections.abc import Collection, Mapping
from typing import Any

import yaml

from onmtlite.io.files import atomic_path, read_document
from onmtlite.options import yaml_nodes
from onmtlite.options.corpora import corpora_of
from onmtlite.options.schema import Entry
from onmtlite.options.yaml_nodes import Node

# These take a mapping, which a flag gives as one word of YAML.
_MAPPINGS = ("data", "src_feats", "src_feats_vocab", "src_onmttok_kwargs", "tgt_onmttok_kwargs")
_SWITCHES = {"yes": True, "on": True, "no": False, "off": False}  # of YAML 1.1, which OpenNMT-py reads


def read_config(path: str, command: str, commands: Collection[str]) -> tuple[list[Entry], list[Entry]]:
    """The file's top-level entries, which all commands share, and those in the section of `command`."""
    shared = _keys(yaml_nodes.parse(read_document(path), path))
    # `shortlist` is both a command and a switch.
    sections = {name for name in commands if name in shared and not isinstance(shared[name].content, str)}
    section = _keys(shared[command]) if command in sections else {}
    return (
        [_entry(name, node) for name, node in shared.items() if name not in sections],
        [_entry(name, node) for name, node in section.items()],
    )


def write_config(path: str, values: Mapping[str, Any]) -> None:
    with atomic_path(path) as temporary:
        temporary.write_text(yaml.safe_dump(dict(values), allow_unicode=True, sort_keys=False), "utf-8")


def read_mapping(option: str, text: str) -> dict[str, Any]:
    """A flat mapping in YAML, which covers Python's way of writing one."""
    found = {}
    for name, node in yaml_nodes.parse(text, f"-{option}").given("its value").items():
        if node.words() is None:
            raise node.error(f"{name} must be a value or a list of values.")
        value = node.value()
        found[name] = value if node.style else _SWITCHES.get(str(value).lower(), value)
    return found


def _keys(mapping: Node) -> dict[str, Node]:
    found: dict[str, Node] = {}
    for key, node in mapping.given("a config").items():
        name = key.lower().replace("-", "_")
        if name in found and _entry(name, found[name]).words != _entry(name, node).words:
            raise node.error(f"{name} was already set to another value at {found[name].place}.")
        found[name] = node
    return found


def _entry(name: str, node: Node) -> Entry:
    if (words := node.words()) is None:
        if name not in _MAPPINGS or not isinstance(node.content, dict):
            raise node.error(
                f"{name} must be a value or a list of values, or a command's section given once."
            )
        if name == "data":
            corpora_of(node)  # now, while errors can name their lines
        words = (node.one_line(),)
    return Entry(name, words, f"{node.place}: ")
