"""Tuned recipes. Each is a config file in this folder, whose values stand in for the defaults."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Literal

from pydantic import Field

from onmtlite.io.files import read_document
from onmtlite.options import yaml_nodes
from onmtlite.options.base import Options
from onmtlite.options.config_file import read_config
from onmtlite.options.schema import Schema

_COMMANDS = ("preprocess", "train")
_REPLACES = {"train_minutes": "train_steps", "valid_steps": "valid_count"}
_WIDTHS = {"enc_hid_size": "src_word_vec_size", "dec_hid_size": "tgt_word_vec_size"}


class PresetOptions(Options):
    """Configuration."""

    preset: Literal["tiny", "small", "base", "big", "portable", "auto", "finetune"] | None = Field(
        None,
        description="A recipe, which any other option overrides: a Transformer's size, auto to choose "
        "one from the data and the time, or finetune for the model of -train_from.",
    )


def section_values(preset: str, sections: Iterable[str], schema: Schema) -> dict[str, Any]:
    """A later section overrides an earlier one, and one that the file lacks sets nothing."""
    path = str(Path(__file__).with_name(f"{preset}.yaml"))
    names = yaml_nodes.parse(read_document(path), path).value()
    entries = [entry for section in sections for entry in read_config(path, section, names)[1]]
    return {entry.name: schema[entry.name].parse(entry) for entry in entries}


def preset_values(given: Mapping[str, Any], command: str, schema: Schema) -> dict[str, Any]:
    if not given.get("preset"):
        return {}
    sections = _COMMANDS if command == "train" and "train_src" in given else [command]
    values = section_values(given["preset"], sections, schema)
    for name, replaced in _REPLACES.items():
        if name in given:
            values.pop(replaced, None)
    for width, vector_size in _WIDTHS.items():
        if width in values:  # tied embeddings must be as wide as the model, whatever width the user gives it
            both = given.get("hidden_size", -1)
            values[vector_size] = both if both > 0 else given.get(width, values[width])
    if values.get("src_word_vec_size") != values.get("tgt_word_vec_size"):
        values.pop("share_embeddings", None)
    return values
