"""The JSON file in which OpenNMT-py's server lists its models."""

import json
import logging
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import count
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from onmtlite.api.calls import config_of
from onmtlite.errors import UserError
from onmtlite.io.files import read_document
from onmtlite.io.storage import is_url

logger = logging.getLogger(__name__)

_CODE = "a config file runs no code here; write a transform as a plug-in"
_REFUSED = {"preprocess": _CODE, "postprocess": _CODE}
_NO_EFFECT = ("custom_opt", "ct2_translator_args", "ct2_translate_batch_args")
# pyonmttok's arguments that are options of the onmt_tokenize transform.
_SUBWORD_MODELS = {"bpe_model_path": "bpe", "sp_model_path": "sentencepiece"}
_VOCABULARY_PATHS, _THRESHOLDS = (
    ("vocabulary_path", "bpe_vocab_path"),
    ("vocabulary_threshold", "bpe_vocab_threshold"),
)


@dataclass(frozen=True)
class ModelEntry:
    id: int
    models: list[str]
    options: dict[str, Any]  # translate's
    loads_at_start: bool = True
    timeout: float = -1  # idle seconds
    on_timeout: str = "to_cpu"
    search_changes: dict[str, Any] = field(default_factory=dict)  # a clone's, on top of `options`
    listed: dict[str, Any] = field(default_factory=dict)  # how GET /models shows it
    languages: tuple[str, ...] = ()  # the source's and the target's, for LibreTranslate's routes


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", protected_namespaces=(), allow_inf_nan=False)


class _ListedTokenizer(_Strict):
    type: Literal["sentencepiece", "pyonmttok"]
    model: str | None = None
    mode: str | None = None
    params: dict[str, Any] = {}


class _ListedModel(_Strict):
    id: int | None = None
    model: str | list[str] = []
    models: str | list[str] = []
    opt: dict[str, Any] = {}
    load: bool = False
    timeout: float = -1
    on_timeout: Literal["to_cpu", "unload"] = "to_cpu"
    model_root: str | None = None
    tokenizer: dict[str, Any] | None = None
    features: dict[str, Any] = {}
    ct2_model: str | None = None
    languages: tuple[str, str] | None = None
    name: Any = None  # people label their models


class _Listing(_Strict):
    models_root: str = "./available_models"
    models: list[dict[str, Any]] = Field(min_length=1)


def read_model_config(path: str, defaults: Mapping[str, Any]) -> list[ModelEntry]:
    """`defaults` are translate's options for every model."""
    try:
        listing = _Listing.model_validate(json.loads(read_document(path), object_pairs_hook=_unique))
    except json.JSONDecodeError as error:
        raise UserError(f"{path}:{error.lineno}: not valid JSON: {error.msg}.") from None
    except RecursionError:
        raise UserError(f"{path}: nested too deeply for a config file.") from None
    except (ValidationError, UserError) as error:
        raise UserError(f"{path}: {_explain(error)}") from None
    entries: dict[int, ModelEntry] = {}
    for number, raw in enumerate(listing.models, 1):
        try:
            free_id = next(each for each in count() if each not in entries)
            entry = _entry(raw, listing.models_root, free_id, defaults)
            if entries.setdefault(entry.id, entry) is not entry:
                raise UserError(f"another model has the id {entry.id}.")
        except (ValidationError, UserError) as error:
            raise UserError(f"{path}, model {number}: {_explain(error)}") from None
    return list(entries.values())


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if found.setdefault(key.lower(), value) != value:
            raise UserError(f"{key} is given twice.")
    return found


def _explain(error: ValidationError | UserError) -> str:
    if isinstance(error, UserError):
        return str(error)
    first = error.errors()[0]
    problem = "there is no such key" if first["type"] == "extra_forbidden" else first["msg"]
    return f"{'.'.join(map(str, first['loc'])) or 'the file'}: {problem}."


def _entry(raw: dict[str, Any], root: str, free_id: int, defaults: Mapping[str, Any]) -> ModelEntry:
    if key := next(filter(raw.get, _REFUSED), None):
        raise UserError(f"{key} is not supported; {_REFUSED[key]}.")
    for key in filter(raw.get, _NO_EFFECT):
        logger.info("%s has no effect here; put translate's options under opt.", key)
    model = _ListedModel.model_validate({k: v for k, v in raw.items() if k not in (*_REFUSED, *_NO_EFFECT)})
    names, root = model.models or model.model, model.model_root or root
    if not names:
        raise UserError("it names no `model`.")
    names = [names] if isinstance(names, str) else names
    options = _tokenizer_options(model.tokenizer, root) if model.tokenizer else {}
    options["src_feats_defaults"] = model.features.get("src_feats_defaults")
    if model.ct2_model:
        logger.info("%s is not read: the checkpoint is converted as it is loaded.", model.ct2_model)
        options["engine"] = "ctranslate2"
    opt = without_file_names(model.opt)
    return ModelEntry(
        free_id if model.id is None else model.id,
        [_under(root, name) for name in names],
        {**defaults, **config_of("translate", options | opt).given},
        model.load,
        model.timeout,
        model.on_timeout,
        listed={"opt": opt, "models": names}
        | {key: raw[key] for key in ("name", "tokenizer") if raw.get(key)},
        languages=model.languages or (),
    )


def without_file_names(opt: Mapping[str, Any]) -> dict[str, Any]:
    """OpenNMT-py's server replaced these two, so configs hold anything there."""
    return {name: value for name, value in opt.items() if name not in ("src", "models")}


def _under(root: str, name: str) -> str:
    return name if is_url(name) else os.path.join(root, name)


def _tokenizer_options(given: dict[str, Any], root: str) -> dict[str, Any]:
    """The transform that does what this tokenizer did."""
    is_by_side = given.keys() == {"src", "tgt"}
    sides = {
        side: _ListedTokenizer.model_validate(given[side] if is_by_side else given) for side in ("src", "tgt")
    }
    if sides["src"].type != sides["tgt"].type:
        raise UserError("the tokenizer must be of one type on both sides.")
    name = "onmt_tokenize" if sides["src"].type == "pyonmttok" else "sentencepiece"
    options: dict[str, Any] = {"transforms": [name]}
    for side, tokenizer in sides.items():
        if name == "sentencepiece":
            if not tokenizer.model:
                raise UserError("a sentencepiece tokenizer needs its `model`.")
            options[f"{side}_subword_model"] = _under(root, tokenizer.model)
            continue
        arguments = {"mode": tokenizer.mode or "conservative"}
        for key, value in tokenizer.params.items():
            if key in _SUBWORD_MODELS:
                options[f"{side}_subword_type"] = _SUBWORD_MODELS[key]
                options[f"{side}_subword_model"] = _under(root, str(value))
            elif key in _VOCABULARY_PATHS:
                options[f"{side}_subword_vocab"] = _under(root, str(value))
            elif key in _THRESHOLDS:
                options[f"{side}_vocab_threshold"] = value
            else:
                arguments[key] = value
        options[f"{side}_onmttok_kwargs"] = arguments
    return options
