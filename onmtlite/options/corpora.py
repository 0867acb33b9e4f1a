"""The `data:` block of OpenNMT-py 2 and 3: named corpora, each with its files, weight and transforms."""

from collections.abc import Mapping
from typing import Any

import yaml
from pydantic import Field

from onmtlite.errors import UserError, suggestion
from onmtlite.options import yaml_nodes
from onmtlite.options.base import Options
from onmtlite.options.legacy_tables import LANGUAGE_MODELS
from onmtlite.options.schema import Entry, Schema

VALIDATION = "valid"


class Corpus(Options):
    path_src: str = Field(min_length=1)
    path_tgt: str | None = Field(None, min_length=1)  # none if path_src has tab-separated pairs
    path_align: str | None = None
    weight: int = Field(1, gt=0, le=10**9)
    transforms: list[str] | None = None  # none takes -transforms
    src_prefix: str | None = None
    tgt_prefix: str | None = None
    src_suffix: str | None = None
    tgt_suffix: str | None = None
    src_feats: dict[str, str] = Field({})  # a file for each feature, as in OpenNMT-py 2.2 to 3.0


def are_corpora(data: str) -> bool:
    """Whether -data is such a block, and not a prefix."""
    return data.startswith("{")


def read_corpora(data: str) -> dict[str, Corpus]:
    return corpora_of(yaml_nodes.compose(data, "-data"), "-data")


def corpora_of(block: yaml.Node | None, file: str) -> dict[str, Corpus]:
    corpora: dict[str, Corpus] = {}
    for name, where, node in yaml_nodes.items(file, block):
        name = VALIDATION if name.lower() == VALIDATION else name
        if name in corpora:
            raise UserError(f"{where}two corpora are called {name}.")
        if not isinstance(node, yaml.MappingNode):
            raise UserError(f"{where}expected a corpus's name, with path_src and path_tgt indented below it.")
        values = _values(file, node)
        if "path_src" not in values:
            raise UserError(f"{where}the corpus {name} has no path_src.")
        corpora[name] = Corpus(**values)
    if not corpora.keys() - {VALIDATION}:
        raise UserError(f"{file}: data names no corpus to train on.")
    return corpora


def _values(file: str, corpus: yaml.Node, may_merge: bool = True) -> Mapping[str, Any]:
    schema, merged = Schema.of([Corpus]), {}
    own: dict[str, Any] = {}
    for key, where, node in yaml_nodes.items(file, corpus):
        name = key.lower().replace("-", "_")
        if name == "<<" and may_merge:
            merged = {**_values(file, node, may_merge=False)}
        elif name == "path_txt":
            raise UserError(f"{where}path_txt is not supported; {LANGUAGE_MODELS}.")
        elif name not in schema:
            raise UserError(f"{where}a corpus has no key {key}.{suggestion(name, schema)}")
        elif name in own:
            raise UserError(f"{where}{name} is given twice; does a corpus lack its name?")
        elif name == "src_feats":
            own[name] = {feature: _one_word(at, path) for feature, at, path in yaml_nodes.items(file, node)}
        elif name == "transforms" and (names := yaml_nodes.words(node)) is not None:
            own[name] = [transform.lower() for transform in names]
        else:
            own[name] = schema[name].parse(Entry(name, (_one_word(where, node),), where))
    return merged | own


def _one_word(where: str, node: yaml.Node) -> str:
    if not isinstance(node, yaml.ScalarNode):
        raise UserError(f"{where}give exactly one value.")
    return node.value
