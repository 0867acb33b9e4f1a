"""Tensors under transformers' names and under ours."""

import pickle
import re
import zipfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from onmtlite.checkpoint.huggingface.family import Family, Values
from onmtlite.errors import UserError
from onmtlite.io.hub import Repository

Loader = Callable[[], Tensor]
Loaders = dict[str, Loader]

SHARED, LOGITS_BIAS = "shared.weight", "final_logits_bias"
ENCODER_EMBEDDING, DECODER_EMBEDDING = "encoder.embed_tokens.weight", "decoder.embed_tokens.weight"
LM_HEAD = "lm_head.weight"

SOURCE_EMBEDDING, TARGET_EMBEDDING = "src_embeddings.words.weight", "tgt_embeddings.words.weight"
PROJECTION, PROJECTION_BIAS = "generator.projection.weight", "generator.projection.bias"
OUR_EMBEDDINGS = (SOURCE_EMBEDDING, TARGET_EMBEDDING, PROJECTION, PROJECTION_BIAS)  # a row for each token


class LazyWeights(Mapping[str, Tensor]):
    """Each is read when it is asked for, so that filling a model takes no second copy of them all."""

    def __init__(self, loaders: Loaders) -> None:
        self._loaders = loaders

    def __getitem__(self, name: str) -> Tensor:
        return self._loaders[name]()

    def __contains__(self, name: object) -> bool:
        return name in self._loaders

    def __iter__(self) -> Iterator[str]:
        return iter(self._loaders)

    def __len__(self) -> int:
        return len(self._loaders)


def open_tensors(repository: Repository, *names: str) -> Loaders:
    """Those of the first of these files that the model has, whole or in shards."""
    for name in names:
        if path := repository.file(name):
            return _open_file(path)
        if shards := repository.json(f"{name}.index.json").get("weight_map"):
            return {
                tensor: loader
                for shard in sorted({*map(str, shards.values())})
                for tensor, loader in _open_file(_shard(repository, shard)).items()
            }
    raise repository.lacks(" or ".join(names))


def _shard(repository: Repository, name: str) -> Path:
    if Path(name).name != name or not (path := repository.file(name)):
        raise repository.lacks(f"shard {name}")
    return path


def _open_file(path: Path) -> Loaders:
    with _readable(path):
        if path.suffix == ".safetensors":
            with safe_open(path, "pt") as stored:
                names = stored.keys()
            return {name: partial(_read_tensor, path, name) for name in names}
        tensors = torch.load(path, "cpu", weights_only=True, mmap=zipfile.is_zipfile(path))
        return {name: tensor.detach for name, tensor in tensors.items()}


def _read_tensor(path: Path, name: str) -> Tensor:
    """It maps the file anew, so that its pages leave memory with it."""
    with _readable(path), safe_open(path, "pt") as stored:
        return stored.get_tensor(name)


@contextmanager
def _readable(path: Path) -> Iterator[None]:
    try:
        yield
    except pickle.UnpicklingError:
        raise UserError(f"{path} holds more than tensors, or is damaged; nothing in it was run.") from None
    except (AttributeError, EOFError, LookupError, OSError, RuntimeError, SafetensorError) as error:
        reason = str(error).partition("\n")[0].rstrip(".")
        raise UserError(f"{path} is cut short or damaged ({reason}). Download or save it again.") from None


def with_embeddings(stored: Loaders, family: Family, config: Values) -> Loaders:
    """Without the prefix, and with both embeddings and the output layer, under whichever alias they are."""
    stored = {name.removeprefix(family.prefix): loader for name, loader in stored.items()}
    if family.output_layer in stored:
        stored[LM_HEAD] = stored.pop(family.output_layer)
    is_shared = family.reads_text and config.get("share_encoder_decoder_embeddings", True)
    inputs = [SHARED, ENCODER_EMBEDDING] if is_shared else []
    aliases = {
        ENCODER_EMBEDDING: [*inputs, DECODER_EMBEDDING, LM_HEAD] if inputs else [],
        DECODER_EMBEDDING: [*inputs, LM_HEAD],
        LM_HEAD: [*inputs[:1], DECODER_EMBEDDING] if config.get("tie_word_embeddings", True) else [],
    }
    for name, others in aliases.items():
        if found := next((stored[alias] for alias in (name, *others) if alias in stored), None):
            stored[name] = found
    stored.pop(SHARED, None)
    return stored


def to_ours(stored: Loaders, family: Family, options: Values, name: str) -> tuple[Loaders, dict[str, bool]]:
    """Our weights, with a tied one only under its first name, and the options that follow from them."""
    left = {own: loader for own, loader in stored.items() if not re.search(family.ignored, own)}

    def take(theirs: str) -> Loader:
        if theirs not in left:
            raise UserError(f"{name} lacks the weight {theirs}, which its config.json calls for.")
        return left.pop(theirs)

    source = take(ENCODER_EMBEDDING) if family.reads_text else None
    target, projection = take(DECODER_EMBEDDING), take(LM_HEAD)
    bias = left.pop(LOGITS_BIAS, None) if family.has_logits_bias else None
    found = {
        "share_embeddings": bool(source and are_equal(source, target)),
        "share_decoder_embeddings": are_equal(target, projection),
        "generator_bias": bool(bias and bias().any()),
    }
    weights = {SOURCE_EMBEDDING: source} if source else {}
    if not found["share_embeddings"]:
        weights[TARGET_EMBEDDING] = target
    if not found["share_decoder_embeddings"]:
        weights[PROJECTION] = projection
    if bias and found["generator_bias"]:
        weights[PROJECTION_BIAS] = partial(_flattened, bias)
    for ours, parts in family.module_names(options):
        for kind in ("weight", "bias") if any(f"{part}.bias" in left for part in parts) else ("weight",):
            loaders = [
                partial(_zeros_for, stored[f"{part}.weight"])
                if _is_absent(part, kind, options)
                else take(f"{part}.{kind}")
                for part in parts
            ]
            weights[f"{ours}.{kind}"] = partial(_joined, loaders)
    if left:
        raise UserError(
            f"{name} has {len(left)} weights for which {family.class_name} has no place, such as {min(left)}."
        )
    return weights, found


def to_theirs(weights: Mapping[str, Tensor], family: Family, options: Values) -> dict[str, Tensor]:
    """The inverse, but for the embeddings and the output layer."""
    return {
        f"{family.prefix}{part}.{kind}": share
        for ours, parts in family.module_names(options)
        for kind in ("weight", "bias")
        if f"{ours}.{kind}" in weights
        for part, share in zip(parts, weights[f"{ours}.{kind}"].chunk(len(parts)), strict=True)
        if not _is_absent(part, kind, options)
    }


def _is_absent(part: str, kind: str, options: Values) -> bool:
    """Our fused projection has a place for the keys' bias even where it ignores it."""
    return kind == "bias" and part.endswith(".k_proj") and not options["add_key_bias"]


def embeddings_to_theirs(
    weights: Mapping[str, Tensor], family: Family, options: Values
) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """The embeddings and the output layer, and the keys of config.json that say which are tied."""
    is_shared, is_tied = options["share_embeddings"], options["share_decoder_embeddings"]
    if not family.reads_text:
        target = weights[TARGET_EMBEDDING]
        own = {family.prefix + DECODER_EMBEDDING: target}
        own |= {} if is_tied else {family.output_layer: weights[PROJECTION]}
        return own, {"vocab_size": len(target), "tie_word_embeddings": is_tied}
    source = weights[SOURCE_EMBEDDING]
    target = source if is_shared else weights[TARGET_EMBEDDING]
    config: dict[str, Any] = {"vocab_size": len(source), "tie_word_embeddings": is_tied}
    if family.may_have_two_vocabularies:
        config |= {"decoder_vocab_size": len(target), "share_encoder_decoder_embeddings": is_shared}
    embeddings = {SHARED: source} if is_shared or not family.may_have_two_vocabularies else {}
    if not is_shared or not (is_tied or family.always_shares_embeddings):
        # transformers 5 then ties nothing. They are copied, as safetensors gives a tensor only one name.
        embeddings |= {ENCODER_EMBEDDING: source.clone(), DECODER_EMBEDDING: target.clone()}
    tensors = {family.prefix + name: weight for name, weight in embeddings.items()}
    if not is_tied:
        tensors[LM_HEAD] = weights[PROJECTION]
    if family.has_logits_bias:
        tensors[LOGITS_BIAS] = weights.get(PROJECTION_BIAS, torch.zeros(len(target)))[None]
    return tensors, config


def are_equal(one: Loader, other: Loader) -> bool:
    return one is other or one().equal(other())


def _flattened(loader: Loader) -> Tensor:
    return loader().flatten()


def _zeros_for(weight: Loader) -> Tensor:
    return torch.zeros_like(weight()[:, 0])


def _joined(loaders: list[Loader]) -> Tensor:
    return torch.cat([load() for load in loaders]) if len(loaders) > 1 else loaders[0]()
