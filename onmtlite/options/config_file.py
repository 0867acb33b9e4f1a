"""YAML config files. Values stay text, as on the command line, until their option's type reads them."""

import sys
from collections.abc import Collection
from typing import Any

import yaml

from onmtlite.io.files import atomic_path, read_document
from onmtlite.io.storage import redacted
from onmtlite.options import yaml_nodes
from onmtlite.options.config import Config, Origin
from onmtlite.options.corpora import corpora_of
from onmtlite.options.schema import Entry
from onmtlite.options.unknown_keys import UnknownKeyOptions
from onmtlite.options.yaml_nodes import Node

# These take a mapping, which a flag gives as one word of YAML.
_MAPPINGS = ("data", "src_feats", "src_feats_vocab", "src_onmttok_kwargs", "tgt_onmttok_kwargs")
_SOURCES = {
    Origin.PRESET: "From -preset {}:",
    Origin.CHECKPOINT: "From the checkpoint {}:",
    Origin.DATA: "From the data:",
    Origin.FILE: "From {}:",
    Origin.FLAG: "From flags:",
}
_SWITCHES = {"yes": True, "on": True, "no": False, "off": False}  # of YAML 1.1, which OpenNMT-py reads


def read_config(
    path: str, command: str, commands: Collection[str], unknown: UnknownKeyOptions | None = None
) -> tuple[list[Entry], list[Entry]]:
    """The file's top-level entries, which all commands share, and those in the section of `command`."""
    shared = _keys(yaml_nodes.parse(read_document(path), path))
    # `shortlist` is both a command and a switch.
    sections = {name for name in commands if name in shared and not isinstance(shared[name].content, str)}
    section = _keys(shared[command]) if command in sections else {}
    unknown = unknown or UnknownKeyOptions()
    top = {name: node for name, node in shared.items() if name not in sections}
    return _entries(top, unknown), _entries(section, unknown)


def write_config(path: str, config: Config) -> None:
    """What the user gave becomes keys. The rest is comments, so that it still overrides nothing when read."""
    lines, values = ["# Options that are not listed have their defaults."], config.values()
    for source, names in config.by_source().items():
        lines += ["", *_commented(_SOURCES[source[0]].format(redacted(source[1])))]
        for name in names:
            if source[0] >= Origin.FILE:
                lines.append(_dumped({name: values[name]}))
            else:
                lines += _commented(_dumped({name: redacted(values[name])}))
    with atomic_path(path) as temporary:
        temporary.write_text("\n".join([*lines, ""]), "utf-8")


def _dumped(values: dict[str, Any]) -> str:
    return yaml.safe_dump(values, allow_unicode=True, width=sys.maxsize).removesuffix("\n")


def _commented(text: str) -> list[str]:
    return [f"# {line}" for line in text.splitlines()]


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
        if name in found and _words(found[name]) != _words(node):
            raise node.error(f"{name} was already set to another value at {found[name].place}.")
        found[name] = node
    return found


def _entries(keys: dict[str, Node], unknown: UnknownKeyOptions) -> list[Entry]:
    entries = []
    for name, node in keys.items():
        if node.words() is None and (name not in _MAPPINGS or not isinstance(node.content, dict)):
            unknown.report(
                f"{node.place}: {name} must be a value or a list of values, or a command's section."
            )
            continue
        if name == "data" and node.words() is None:
            corpora_of(node, unknown)  # now, while errors can name their lines
        entries.append(Entry(name, _words(node), f"{node.place}: "))
    return entries


def _words(node: Node) -> tuple[str, ...]:
    return (node.one_line(),) if (words := node.words()) is None else words
