"""One of OpenNMT-py's files as the header and tensors of a file of ours."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from onmtlite.checkpoint.opennmt.options import OldOptions
from onmtlite.checkpoint.opennmt.pickles import load_pickle
from onmtlite.checkpoint.opennmt.vocabularies import OldVocabularies
from onmtlite.checkpoint.opennmt.weights import WeightConverter, options_from_weights
from onmtlite.errors import UserError
from onmtlite.io.container import Header
from onmtlite.io.storage import local_path, paths_starting
from onmtlite.models.builder import ModelSpec
from onmtlite.options import Config

logger = logging.getLogger(__name__)

_SOURCE_TABLE, _TARGET_TABLE = "src_embeddings.words.weight", "tgt_embeddings.words.weight"
_PROJECTION = "generator.projection.weight"


def read_opennmt(path: str) -> tuple[Header, dict[str, Tensor]]:
    """The tensors are the weights, in float32. Of a .vocab.pt there are none, and only a `lexicon`."""
    stored = load_pickle(path)
    with _well_formed(path):
        if not isinstance(stored, dict):
            raise TypeError("it holds no dictionary")
        if "opt" not in stored and "src" in stored:
            return {"kind": "vocabulary", "lexicon": _vocabularies(path, stored).to_header()}, {}
        return _convert(path, stored)


def _convert(path: str, stored: dict[str, Any]) -> tuple[Header, dict[str, Tensor]]:
    step = int(stored["optim"]["training_step"]) - 1 if stored.get("optim") else 0
    old = OldOptions(vars(stored["opt"]), step)
    _refuse(path, old.obstacles())
    vocabs, old_weights = _vocabularies(path, stored["vocab"]), _weights(path, stored)
    try:
        options = ModelSpec.read(Config(old.model() | options_from_weights(old_weights))).values()
    except UserError as error:
        raise UserError(f"{path} has options that onmtlite cannot follow: {error}") from None
    converter = WeightConverter(old_weights, options, vocabs, not old.get("rotary_interleave", True))
    weights = converter.convert()
    _refuse(path, converter.obstacles())
    # A tied tensor is stored once. Some releases accepted these flags and left the embeddings untied.
    for flag, first, second in (
        ("share_decoder_embeddings", _TARGET_TABLE, _PROJECTION),
        ("share_embeddings", _SOURCE_TABLE, _TARGET_TABLE),
    ):
        options[flag] = options[flag] and weights[first].equal(weights[second])
        if options[flag]:
            del weights[second]
    _warn_of_differences(path, old, options, vocabs)
    header = {"step": step, "model": options, "lexicon": vocabs.to_header(), "training": old.training()}
    return {"kind": "checkpoint", "version": 1, "imported": True, **header}, weights


def _vocabularies(path: str, stored: Any) -> OldVocabularies:
    if isinstance(stored, list):
        raise UserError(f"{path} is from before OpenNMT-py 1.0, and onmtlite reads those of 1 to 3.")
    vocabs = OldVocabularies.read(stored)
    _refuse(path, vocabs.obstacles())
    return vocabs


def _weights(path: str, stored: dict[str, Any]) -> dict[str, Tensor]:
    if "model" in stored:
        found = {**stored["model"], **{f"generator.{name}": w for name, w in stored["generator"].items()}}
    else:
        found = _weights_beside(path)
    return {name: weight.detach().cpu().float() for name, weight in found.items()}


def _weights_beside(path: str) -> dict[str, Tensor]:
    """Training in 3.x writes NAME.safetensors; its converters write shards such as NAME.00.safetensors."""
    name = path.removesuffix(".pt")
    files = sorted(file for file in paths_starting(f"{name}.") if file.endswith(".safetensors"))
    if f"{name}.safetensors" in files:
        files = [f"{name}.safetensors"]
    if not files:
        raise UserError(f"{path} keeps its weights in {name}.safetensors, which is missing.")
    try:
        return {key: weight for file in files for key, weight in load_file(local_path(file)).items()}
    except (OSError, SafetensorError) as error:
        raise UserError(f"Cannot read the weights of {path} in {', '.join(files)}: {error}.") from None


def _warn_of_differences(path: str, old: OldOptions, options: Header, vocabs: OldVocabularies) -> None:
    if options.get("bridge") and options["enc_layers"] > 1 and not old.is_from_3:
        logger.warning(
            f"The -bridge of {path} mixed the sentences of a batch in OpenNMT-py. It now translates as it "
            "did there with -batch_size 1."
        )
    if vocabs.source_limit:
        logger.warning(
            f"OpenNMT-py cut each source of {path} to {vocabs.source_limit} tokens; onmtlite reads all of it."
        )


def _refuse(path: str, obstacles: list[str]) -> None:
    if obstacles:
        raise UserError(f"onmtlite cannot reproduce these parts of {path}: {', '.join(obstacles)}.")


@contextmanager
def _well_formed(path: str) -> Iterator[None]:
    """The file's content is arbitrary data, so blame it for whatever is missing or of the wrong kind."""
    try:
        yield
    except (ArithmeticError, AttributeError, LookupError, RuntimeError, TypeError, ValueError) as error:
        problem = f"it lacks {error}" if isinstance(error, KeyError) else str(error).partition("\n")[0]
        raise UserError(
            f"{path} was written by torch.save, but is no whole checkpoint of OpenNMT-py 1 to 3 ({problem})."
        ) from None
