"""The `data:` block of OpenNMT-py 2 and 3: named corpora, each with its files, weight and transforms."""

from collections.abc import Mapping
from typing import Any, Literal

from pydantic import Field

from onmtlite.errors import UserError, suggestion
from onmtlite.options import yaml_nodes
from onmtlite.options.base import Options
from onmtlite.options.legacy_tables import LANGUAGE_MODELS
from onmtlite.options.schema import Entry, Schema
from onmtlite.options.unknown_keys import UnknownKeyOptions
from onmtlite.options.yaml_nodes import Node

VALIDATION = "valid"


class CorpusOptions(Options):
    path_src: str = Field(min_length=1)
    path_tgt: str | None = Field(None, min_length=1)  # none if path_src has tab-separated pairs
    path_align: str | None = None
    src_column: str | None = None  # none takes -src_column
    tgt_column: str | None = None
    split: Literal["train", "valid"] = "train"  # the corpus called valid needs none
    weight: int = Field(1, gt=0, le=10**9)
    transforms: list[str] | None = None  # none takes -transforms
    src_prefix: str | None = None
    tgt_prefix: str | None = None
    src_lang: str | None = None  # for a pretrained model
    tgt_lang: str | None = None
    src_suffix: str | None = None
    tgt_suffix: str | None = None
    src_feats: dict[str, str] = Field({})  # a file for each feature, as in OpenNMT-py 2.2 to 3.0


def are_corpora(data: str) -> bool:
    """Whether -data is such a block, and not a prefix."""
    return data.startswith("{")


def read_block(data: str) -> dict[str, CorpusOptions]:
    return corpora_of(yaml_nodes.parse(data, "-data"))


def corpora_of(block: Node, unknown: UnknownKeyOptions | None = None) -> dict[str, CorpusOptions]:
    """Unknown keys that are only warned of are taken out of the block."""
    corpora: dict[str, CorpusOptions] = {}
    for name, node in block.given("data").items():
        name = VALIDATION if name.lower() == VALIDATION else name
        if name in corpora:
            raise node.error(f"two corpora are called {name}.")
        if not isinstance(node.content, dict):
            raise node.error("expected a corpus's name, with path_src and path_tgt indented below it.")
        values = _values(node, unknown or UnknownKeyOptions())
        if "path_src" not in values:
            raise node.error(f"the corpus {name} has no path_src.")
        corpora[name] = CorpusOptions(**{"split": VALIDATION if name == VALIDATION else "train", **values})
    if all(corpus.split == VALIDATION for corpus in corpora.values()):
        raise UserError(f"{block.file}: data names no corpus to train on.")
    return corpora


def _values(corpus: Node, unknown: UnknownKeyOptions) -> Mapping[str, Any]:
    schema = Schema.of([CorpusOptions])
    own: dict[str, Any] = {}
    for key, node in corpus.given("a corpus").items():
        name = key.lower().replace("-", "_")
        if name == "path_txt":
            raise node.error(f"path_txt is not supported; {LANGUAGE_MODELS}.")
        if name not in schema:
            unknown.report(f"{node.place}: a corpus has no key {key}.{suggestion(name, schema)}")
            del corpus.content[key]
            continue
        if name in own:
            raise node.error(f"{name} is given twice; does a corpus lack its name?")
        if name == "src_feats":
            own[name] = {feature: _one_word(path) for feature, path in node.given(name).items()}
        elif name == "transforms" and (names := node.words()) is not None:
            own[name] = [transform.lower() for transform in names]
        else:
            own[name] = schema[name].parse(Entry(name, (_one_word(node),), f"{node.place}: "))
    return own


def _one_word(node: Node) -> str:
    if not isinstance(node.content, str):
        raise node.error("give exactly one value.")
    return node.content
