"""A checkpoint as a folder of transformers, or its LoRA adapters as one of PEFT."""

import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from torch import Tensor

from onmtlite.checkpoint.architecture import (
    Architecture,
    architecture_of,
    flag,
    foreign_parts,
    merged_weights,
    spelt_out,
)
from onmtlite.checkpoint.format import Checkpoint
from onmtlite.checkpoint.huggingface.adapters import ADAPTER_WEIGHTS, ADAPTERS, KEY_PREFIX, to_peft
from onmtlite.checkpoint.huggingface.families import FAMILIES
from onmtlite.checkpoint.huggingface.family import Family, Unsupported, differences
from onmtlite.checkpoint.huggingface.model_card import model_card
from onmtlite.checkpoint.huggingface.reading import GENERATION_CONFIG, GENERATION_KEYS, WEIGHTS
from onmtlite.checkpoint.huggingface.tokenizer_json import tokenizer_obstacles, write_tokenizer_json
from onmtlite.checkpoint.huggingface.weights import OUR_EMBEDDINGS, embeddings_to_theirs, to_theirs
from onmtlite.data.pretrained_tokenizers.writing import write_tokenizer
from onmtlite.errors import UserError
from onmtlite.io.hub import ADAPTER_CONFIG, CONFIG
from onmtlite.models.builder import ModelSpec
from onmtlite.options import Config

# What a config.json says of the files that it came with, and not of the model.
_OF_THE_BASE_FILES = ("_name_or_path", "transformers_version", "torch_dtype", "prefix")
_TOKEN_KEYS = ("bos_token_id", "decoder_start_token_id", "eos_token_id", "pad_token_id")
_LONGEST_OUTPUT = 256  # if the model names no limit; `generate` would stop at 20 tokens


def write_transformers(folder: Path, checkpoint: Checkpoint, dtype: str) -> None:
    family = _family_of(checkpoint)
    options = spelt_out(architecture_of(checkpoint.model_options))
    weights = merged_weights(checkpoint.restore_model())
    embeddings, ties = embeddings_to_theirs(weights, family, options)
    _save_tensors(folder / WEIGHTS, embeddings | to_theirs(weights, family, options), dtype)

    base = checkpoint.pretrained.get("config", {})
    config = {key: value for key, value in base.items() if key not in _OF_THE_BASE_FILES}
    config |= family.write_config(options) | ties | _write_tokenizer_and_search(folder, checkpoint)
    # transformers 5 refuses to save a model again whose config has search settings.
    config = {key: value for key, value in config.items() if not GENERATION_KEYS.fullmatch(key)}
    _save_json(folder / CONFIG, config | {"dtype": dtype})
    (folder / "README.md").write_text(model_card(checkpoint, family), "utf-8")


def write_peft(folder: Path, checkpoint: Checkpoint, dtype: str) -> None:
    """With the embeddings too, if fine-tuning changed the vocabulary."""
    options = ModelSpec.read(Config(checkpoint.model_options)).values()
    if not (checkpoint.pretrained and options["lora_rank"]):
        raise UserError(
            f"-format peft needs a pretrained model that was fine-tuned with -lora_rank, and "
            f"{checkpoint.path} is none. Export it with -format transformers."
        )
    family, base_name = FAMILIES[checkpoint.pretrained["family"]], checkpoint.pretrained["name"]
    weights, base = checkpoint.tensors("model."), Checkpoint.open(base_name).tensors("model.")
    changed = [
        name
        for name in weights
        if ADAPTERS not in name and not (name in base and _is_unchanged(weights[name], base[name]))
    ]
    if trained := [name for name in changed if name not in OUR_EMBEDDINGS]:
        raise UserError(
            f"{checkpoint.path} differs from {base_name} in more than its adapters, such as in {trained[0]}. "
            "Export it with -format transformers."
        )
    config, tensors = to_peft(weights, family, options, base_name)
    if changed:
        embeddings, _ = embeddings_to_theirs(weights, family, options)
        tensors |= {KEY_PREFIX + name: weight for name, weight in embeddings.items()}
    _save_tensors(folder / ADAPTER_WEIGHTS, tensors, dtype)
    _save_json(folder / ADAPTER_CONFIG, config)
    _write_tokenizer_and_search(folder, checkpoint)
    is_resized = any(name not in base or weights[name].shape != base[name].shape for name in changed)
    card = model_card(checkpoint, family, is_adapter=True, is_resized=is_resized)
    (folder / "README.md").write_text(card, "utf-8")


def _family_of(checkpoint: Checkpoint) -> Family:
    """Its base model's, or else the first whose arithmetic is the same."""
    if checkpoint.pretrained:
        return FAMILIES[checkpoint.pretrained["family"]]
    options = architecture_of(checkpoint.model_options)
    refusal = f"transformers has no model like {checkpoint.path}"
    remedy = "-preset portable trains one that it has, and -format ctranslate2 takes most Transformers."
    if found := foreign_parts(options) + tokenizer_obstacles(checkpoint.lexicon):
        raise UserError(f"{refusal}, because of {', '.join(found)}. {remedy}")
    needs = {}
    for family in (own for own in FAMILIES.values() if own.reads_text):
        with suppress(Unsupported, UserError):  # the family has no model of these sizes
            needs[family.model_type] = _needed_for(family, spelt_out(options))
    if needs[nearest := min(needs, key=lambda name: len(needs[name]))]:
        raise UserError(f"{refusal}. The nearest, {nearest}, needs {' '.join(needs[nearest])}. {remedy}")
    return FAMILIES[nearest]


def _needed_for(family: Family, options: Architecture) -> list[str]:
    """The flags that would have made it a model of this family."""
    ties = {"share_embeddings": True, "share_decoder_embeddings": options["share_decoder_embeddings"]}
    ties["generator_bias"] = options["generator_bias"] and family.has_logits_bias
    theirs = spelt_out(architecture_of(family.read_config(family.write_config(options)) | ties))
    fixed = ModelSpec.read(Config(theirs)).values(fixed_only=True)
    idle = {"scale_embeddings", "feat_merge", "feat_vec_size", "feat_vec_exponent", "aan_useffn"}
    idle |= set() if theirs["position_encoding_type"] == "Learned" else {"n_positions"}
    return [flag(name, theirs[name]) for name in differences(fixed, options) if name not in idle]


def _write_tokenizer_and_search(folder: Path, checkpoint: Checkpoint) -> dict[str, Any]:
    """The base model's search settings, with today's token ids. Returns those ids, for config.json."""
    lexicon, base = checkpoint.lexicon, checkpoint.pretrained.get("generation", {})
    tokens = (write_tokenizer if lexicon.is_pretrained else write_tokenizer_json)(lexicon, folder)
    # The vocabulary has the suppressed tokens among its bad words.
    dropped = {"_from_model_config", "transformers_version", "tokenizer_class"}
    dropped |= {"suppress_tokens"} if lexicon.src.is_text else {"forced_decoder_ids"}
    if checkpoint.step:  # it has learnt the lengths of its new targets
        dropped |= {"min_length", "min_new_tokens"}
    kept = {key: value for key, value in base.items() if key != "prefix"}
    settings = {key: value for key, value in (kept | tokens).items() if key not in dropped}
    if not (base.get("max_new_tokens") or (base.get("max_length") or 0) > 20):
        settings["max_length"] = _LONGEST_OUTPUT
    if base.get("forced_eos_token_id") is not None:
        settings["forced_eos_token_id"] = tokens["eos_token_id"]
    _save_json(folder / GENERATION_CONFIG, settings)
    return tokens if lexicon.src.is_text else {key: tokens[key] for key in _TOKEN_KEYS}


def _is_unchanged(weight: Tensor, base: Tensor) -> bool:
    """But for rounding to the checkpoint's type."""
    return weight.equal(base.to(weight.dtype))


def _save_tensors(path: Path, tensors: Mapping[str, Tensor], dtype: str) -> None:
    path.touch()
    mode = path.stat().st_mode
    save_file(
        {name: each.to(getattr(torch, dtype)) for name, each in tensors.items()}, path, {"format": "pt"}
    )
    path.chmod(mode)  # safetensors replaces the file with one that ignores the umask


def _save_json(path: Path, content: Mapping[str, Any]) -> None:
    path.write_text(json.dumps(content, indent=2, sort_keys=True) + "\n", "utf-8")
