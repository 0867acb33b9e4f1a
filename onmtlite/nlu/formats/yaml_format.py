"""Rasa's YAML: a list of blocks under `nlu`, and `responses`."""

import re
import sys
from collections.abc import Iterator
from typing import Any

import yaml

from onmtlite.errors import suggestion
from onmtlite.nlu.formats.blocks import DataBlock, blocks_of
from onmtlite.nlu.formats.collector import KINDS, Collector
from onmtlite.nlu.training_data import TrainingData
from onmtlite.options import yaml_nodes
from onmtlite.options.yaml_nodes import Node

VERSION = (3, 1)
# Stories, rules, domains and configs, which often lie beside the data.
_OTHER_FILES = {
    "stories",
    "rules",
    "intents",
    "slots",
    "actions",
    "forms",
    "pipeline",
    "policies",
    "language",
}
_BLOCK_KEYS = (*KINDS, "examples", "metadata")


def read(text: str, file: str, collector: Collector) -> None:
    root = yaml_nodes.parse(text, file)
    if isinstance(root.content, list):
        collector.warn(root.place, "the file is skipped, as NLU data needs the line `nlu:` above its list.")
        return
    sections = root.keywords("NLU data in YAML")
    if "nlu" not in sections and "responses" not in sections:
        if (keys := sections.keys() - {"version"}) and not keys & _OTHER_FILES:
            key = min(keys, key=lambda key: sections[key].line)
            collector.warn(sections[key].place, f"the file is skipped, as it has {key} but no `nlu`.")
        return
    if "version" in sections and _version(sections["version"]) > VERSION:
        collector.warn(sections["version"].place, "the file is skipped, as its version is newer than 3.1.")
        return
    for block in sections["nlu"].items("nlu") if "nlu" in sections else []:
        _read_block(block, collector)
    if "responses" in sections:
        collector.add_responses(read_responses(sections["responses"]))


def _version(node: Node) -> tuple[int, ...]:
    if node.is_null:
        return VERSION
    if not re.fullmatch(r"[0-9]{1,4}(\.[0-9]{1,4})*", version := node.text("version")):
        raise node.error(f'{version} is not a version such as "3.1".')
    return tuple(map(int, version.split(".")[:2]))


def _read_block(block: Node, collector: Collector) -> None:
    keys = block.keywords("each item of nlu")
    for key in keys.keys() - _BLOCK_KEYS:
        raise keys[key].error(f"a block has no key {key}.{suggestion(key, _BLOCK_KEYS)}")
    kinds = [kind for kind in KINDS if kind in keys]
    if len(kinds) != 1:
        raise block.error("a block needs exactly one of intent, synonym, regex and lookup.")
    kind = kinds[0]
    if not (name := keys[kind].text(f"the name of the {kind}").strip()):
        raise block.error(f"the {kind} has no name.")
    if "examples" not in keys or keys["examples"].is_null:
        collector.warn(block.place, f"the {kind} {name} has no examples.")
        return
    shared = _metadata("intent", keys)
    for place, item, own in _items(keys["examples"], collector):
        collector.add_item(place, kind, name, item, shared | own)


def _metadata(level: str, keys: dict[str, Node]) -> dict[str, Any]:
    return {level: value} if "metadata" in keys and (value := keys["metadata"].value()) else {}


def _items(examples: Node, collector: Collector) -> Iterator[tuple[str, str, dict[str, Any]]]:
    if isinstance(examples.content, list):
        for item in examples.items("examples"):
            keys = {"text": item} if isinstance(item.content, str) else item.keywords("an example")
            if "text" not in keys or keys.keys() - {"text", "metadata"}:
                raise item.error(
                    "an example has only `text` and `metadata`. Is `|` missing after `examples:`?"
                )
            if text := keys["text"].text("an example").strip():
                yield item.place, text, _metadata("example", keys)
        return
    lines = examples.text("examples").rstrip("\n").split("\n")
    # Writers of YAML fold long examples with `>`, and then put an empty line between two of them.
    if examples.style == ">" and (joined := next((line for line in lines if " - " in line.strip()), None)):
        problem = f"`>` joins the examples `{joined:.60}` into one; write `examples: |` if they are several."
        if len(lines) == 1:
            collector.slip(examples.place, problem, "They are read as one.")
        else:
            collector.warn(examples.place, problem)
    for offset, line in enumerate(lines, 1):
        place = f"{examples.file}:{examples.line + offset}" if examples.style == "|" else examples.place
        if (line := line.strip()) and not line.startswith("-"):
            collector.warn(place, "the line is skipped, as it does not start with `- `.")
        elif text := line[1:].lstrip():
            yield place, text, {}


def read_responses(section: Node) -> dict[str, list[dict[str, Any]]]:
    return {
        name: [_variant(variant, name) for variant in variants.items(name)]
        for name, variants in section.mapping("responses").items()
    }


def _variant(variant: Node, name: str) -> dict[str, Any]:
    if isinstance(variant.content, str):  # as in Rasa 1
        return {"text": variant.content}
    return {
        key: node.content if key == "text" and isinstance(node.content, str) else node.value()
        for key, node in variant.mapping(f"each variant of {name}").items()
    }


class _DataDumper(yaml.SafeDumper):
    """Quotes what either YAML 1.1 or 1.2 would not read as text."""

    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_text(self, text: str) -> yaml.ScalarNode:
        style = None
        if re.search("[\x85\u2028\u2029]", text) or not isinstance(yaml_nodes.plain_value(text), str):
            style = '"'
        elif "\n" in text:
            style = "|"
        return self.represent_scalar("tag:yaml.org,2002:str", text, style)


_DataDumper.add_representer(str, _DataDumper.represent_text)


def write(data: TrainingData) -> str:
    document: dict[str, Any] = {"version": "3.1", "nlu": [_written(block) for block in blocks_of(data)]}
    if data.responses:
        document["responses"] = data.responses
    return yaml.dump(document, Dumper=_DataDumper, allow_unicode=True, sort_keys=False, width=sys.maxsize)


def _written(block: DataBlock) -> dict[str, Any]:
    head = {block.kind: block.name, **({"metadata": block.metadata} if block.metadata else {})}
    if not block.item_metadata and not any("\n" in item for item in block.items):
        return head | {"examples": "".join(f"- {item}\n" for item in block.items)}
    examples = [{"text": item} for item in block.items]
    for position, metadata in block.item_metadata.items():
        examples[position]["metadata"] = metadata
    return head | {"examples": examples}
