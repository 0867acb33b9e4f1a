"""Converting one of OpenNMT-py's files, or a pretrained model, into a file of ours."""

import logging
from base64 import b64encode
from collections.abc import Mapping
from dataclasses import replace

from sentencepiece import SentencePieceProcessor

from onmtlite.checkpoint.format import Checkpoint, Snapshot, write_checkpoint
from onmtlite.checkpoint.opennmt.convert import read_opennmt
from onmtlite.data.lexicon import Lexicon
from onmtlite.data.subword import read_subword_model
from onmtlite.errors import UserError
from onmtlite.io import container
from onmtlite.io.container import Header
from onmtlite.models.builder import ModelSpec
from onmtlite.options import Config

logger = logging.getLogger(__name__)

# Half of a vocabulary's words may be fillers, tags and characters that the subword model never saw.
_LEAST_KNOWN_SHARE = 0.5


def import_file(path: str, output: str, subword_models: Mapping[str, str | None]) -> None:
    """A checkpoint or a .vocab.pt. `subword_models` has a SentencePiece file or None, for src and tgt."""
    if not container.is_torch_save(path):
        raise UserError(
            f"{path} was not written by OpenNMT-py or transformers, so there is nothing to import."
        )
    header, weights = read_opennmt(path)
    for side, model in subword_models.items():
        if model:
            _embed(header["lexicon"][side], model, f"-{side}_subword_model")
    if header["kind"] == "vocabulary":
        Lexicon.from_header(header["lexicon"]).save(output)
        return
    _write(replace(Checkpoint.of_header(path, header, weights), is_imported=True), output)


def import_pretrained(name: str, output: str, config: Config) -> None:
    """The file remembers the config's prefix and languages."""
    checkpoint = Checkpoint.open(name)
    _write(replace(checkpoint, lexicon=checkpoint.lexicon.located(config)), output)


def _write(checkpoint: Checkpoint, output: str) -> None:
    checkpoint.restore_model()  # so that a file that cannot be used is never written
    snapshot = Snapshot(
        checkpoint.step,
        checkpoint.tensors("model."),
        checkpoint.training,
        is_imported=checkpoint.is_imported,
        pretrained=checkpoint.pretrained,
        traits=checkpoint.traits,
    )
    write_checkpoint(output, ModelSpec.read(Config(checkpoint.model_options)), checkpoint.lexicon, snapshot)


def _embed(side: Header, path: str, flag: str) -> None:
    model, processor = read_subword_model(path), SentencePieceProcessor()
    processor.load_from_serialized_proto(model)
    known = sum(not processor.is_unknown(processor.piece_to_id(word)) for word in side["words"])
    if known < _LEAST_KNOWN_SHARE * min(len(side["words"]), processor.get_piece_size()):
        logger.warning(
            f"Only {known} of the vocabulary's {len(side['words'])} tokens are subwords of {flag} {path}. "
            "Is it the one that the model was trained with?"
        )
    side["sentencepiece"] = b64encode(model).decode()
