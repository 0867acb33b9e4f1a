"""Tuned recipes. Each is a config file in this folder, whose values stand in for the defaults."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from pydantic import Field

from onmtlite.options.base import Options
from onmtlite.options.config_file import read_config
from onmtlite.options.schema import Schema

_COMMANDS = ("preprocess", "train")
_WIDTHS = {"enc_hid_size": "src_word_vec_size", "dec_hid_size": "tgt_word_vec_size"}


class PresetOptions(Options):
    """Configuration."""

    preset: Literal["tiny", "small", "base", "big", "portable"] | None = Field(
        None, description="Start from a tuned Transformer recipe, which any other option overrides."
    )


def preset_values(given: Mapping[str, Any], command: str, schema: Schema) -> dict[str, Any]:
    if not given.get("preset"):
        return {}
    path = str(Path(__file__).with_name(f"{given['preset']}.yaml"))
    sections = _COMMANDS if command == "train" and "train_src" in given else [command]
    entries = [entry for section in sections for entry in read_config(path, section, _COMMANDS)[1]]
    values = {entry.name: schema[entry.name].parse(entry) for entry in entries}
    if "train_minutes" in given:
        values.pop("train_steps", None)
    for width, vector_size in _WIDTHS.items():
        if width in values:  # tied tables must be as wide as the model, whatever width the user gives it
            both = given.get("hidden_size", -1)
            values[vector_size] = both if both > 0 else given.get(width, values[width])
    if values.get("src_word_vec_size") != values.get("tgt_word_vec_size"):
        values.pop("share_embeddings", None)
    return values
