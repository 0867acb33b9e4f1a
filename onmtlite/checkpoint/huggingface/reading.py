"""A model of transformers, with any adapter of PEFT, as the header and weights of a checkpoint."""

import logging
import re
from collections.abc import Mapping
from typing import Any

from torch import Tensor

from onmtlite.checkpoint.huggingface.adapters import Adapter
from onmtlite.checkpoint.huggingface.families import FAMILIES
from onmtlite.checkpoint.huggingface.family import Family, Unsupported
from onmtlite.checkpoint.huggingface.weights import (
    DECODER_EMBEDDING,
    ENCODER_EMBEDDING,
    LazyWeights,
    Loaders,
    open_tensors,
    to_ours,
    with_embeddings,
)
from onmtlite.data.lexicon import Lexicon
from onmtlite.data.pretrained_tokenizers.reading import TOKENIZER_FILES, read_tokenizer
from onmtlite.errors import UserError
from onmtlite.io.container import Header
from onmtlite.io.hub import CONFIG, Repository
from onmtlite.models.builder import ModelSpec
from onmtlite.options import Config

logger = logging.getLogger(__name__)

WEIGHTS, GENERATION_CONFIG = "model.safetensors", "generation_config.json"
# Older models have no such file, and keep these in config.json.
GENERATION_KEYS = re.compile(
    r"forced_\w+|(min|max)_(length|new_tokens)|num_beam\w+|\w+_penalty|\w*no_repeat_ngram_size|early_stopping"
    r"|do_sample|temperature|top_[kp]|typical_p|bad_words_ids|\w*suppress_tokens|num_return_sequences"
)
_TOKEN_KEYS = ("decoder_start_token_id", "eos_token_id", "pad_token_id")
_NEVER_FOLLOWED = {"quantization_config": "its weights are quantised", "auto_map": "it needs code of its own"}
_LICENSE = re.compile(r"\A\s*---$(?:(?!^---).)*?^license:[ \t]*['\"]?([\w.+-]+)", re.MULTILINE | re.DOTALL)


def read_pretrained(name: str) -> tuple[Header, Mapping[str, Tensor]]:
    """The weights keep the type that they are stored in, and are read when asked for."""
    adapter = Adapter.of(given := Repository.open(name))
    base = adapter.base if adapter else given
    if not (config := base.json(CONFIG)):
        raise base.lacks(CONFIG)
    family, options = _read_config(base.name, config)
    generation = given.json(GENERATION_CONFIG) or base.json(GENERATION_CONFIG) or _generation_in(config)

    stored = with_embeddings(open_tensors(base, WEIGHTS, "pytorch_model.bin"), family, config)
    adapter_weights: Loaders = {}
    if adapter:
        stored, adapter_weights, lora_options = adapter.apply(stored, family, options)
        options |= lora_options
    weights, ties = to_ours(stored, family, options, name)
    if config.get("tie_word_embeddings", True) and not (adapter or family.always_shares_embeddings):
        _warn_if_untied(name, ties)

    first = ENCODER_EMBEDDING if family.reads_text else DECODER_EMBEDDING
    rows = {"vocab_size": len(stored[first]())}  # an adapter may have added some
    rows["decoder_vocab_size"] = len(stored[DECODER_EMBEDDING]())
    lexicon = _read_lexicon([given, base], family, config | _without_nulls(generation) | rows)
    if lexicon.src.is_text != family.reads_text:
        raise UserError(f"The tokenizer files of {name} are not those of a {family.model_type} model.")
    header = {
        "step": 0,
        "model": _validated(name, options | ties),
        "lexicon": lexicon.to_header(),
        "training": {},
        "pretrained": {
            "name": base.pinned_name,
            "family": family.model_type,
            "license": _license(base),
            "config": config,
            "generation": generation,
        },
    }
    return {"kind": "checkpoint", "version": 1, **header}, LazyWeights(weights | adapter_weights)


def _read_config(name: str, config: dict[str, Any]) -> tuple[Family, dict[str, Any]]:
    """Before anything large is downloaded."""
    model_type = config.get("model_type")
    if not (family := FAMILIES.get(str(model_type))):
        raise UserError(
            f"{name} has model_type {model_type}, and onmtlite reads only {', '.join(FAMILIES)}. "
            "FLAN-T5 and ByT5 are t5, OPUS-MT is marian, and NLLB is m2m_100."
        )
    for key, reason in _NEVER_FOLLOWED.items():
        if config.get(key):
            raise UserError(f"onmtlite cannot load {name}: {reason} ({key} in its {CONFIG}).")
    try:
        return family, _validated(name, family.read_config(config))
    except Unsupported as error:
        raise UserError(
            f"onmtlite cannot follow the {CONFIG} of {name}: {'; '.join(error.args[0])}."
        ) from None


def _validated(name: str, options: dict[str, Any]) -> dict[str, Any]:
    try:
        return ModelSpec.read(Config(options)).values()
    except UserError as error:
        raise UserError(f"onmtlite cannot follow the {CONFIG} of {name}: {error}") from None


def _generation_in(config: dict[str, Any]) -> dict[str, Any]:
    return {
        key: value for key, value in config.items() if key in _TOKEN_KEYS or GENERATION_KEYS.fullmatch(key)
    }


def _without_nulls(values: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in values.items() if value is not None}


def _read_lexicon(repositories: list[Repository], family: Family, config: dict[str, Any]) -> Lexicon:
    """From the first that has a tokenizer. Every file is asked for, as that downloads it."""
    holders = (each for each in repositories if list(filter(each.file, TOKENIZER_FILES)))
    return read_tokenizer(next(holders, repositories[-1]).folder, family.model_type, config)


def _warn_if_untied(name: str, ties: dict[str, bool]) -> None:
    if not ties["share_decoder_embeddings"]:
        logger.warning(
            f"The {CONFIG} of {name} ties lm_head to the embedding, but the stored weights differ. They stay "
            "apart, as in transformers 5. If the output is garbage, the model was uploaded wrongly."
        )


def _license(repository: Repository) -> str | None:
    """From the YAML block at the top of the model card."""
    card = repository.file("README.md")
    found = card and _LICENSE.search(card.read_text("utf-8-sig", "replace"))
    return found[1] if found else None
