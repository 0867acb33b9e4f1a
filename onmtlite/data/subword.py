"""Learning and loading SentencePiece models."""

import io
import logging
import random
import re
from collections.abc import Collection, Iterable
from typing import Any, Literal

from pydantic import Field
from sentencepiece import SentencePieceProcessor, SentencePieceTrainer

from onmtlite.errors import UserError
from onmtlite.io.files import MAX_LINE_BYTES
from onmtlite.io.storage import read_all
from onmtlite.options import Options

logger = logging.getLogger(__name__)

Algorithm = Literal["bpe", "unigram", "char"]

WORD_MARK = "▁"
# No-break, thin and ideographic spaces and the like: Unicode's category Zs, less the plain space.
OTHER_SPACES = "\xa0\u1680\u202f\u205f\u3000" + "".join(map(chr, range(0x2000, 0x200B)))
_BYTES = 256

# SentencePiece's BPE trainer aborts the process on a word of more than 65535 characters.
_LONGEST_SAMPLED_LINE = 4000
MOST_SAMPLED_CHARACTERS = 100_000_000  # learning a unigram model takes about 22 bytes for each


class SubwordSizeOptions(Options):
    """Learning subwords (with -subword)."""

    subword_vocab_size: int = Field(
        8000, gt=3, description="Subwords to learn; a small corpus may give fewer."
    )
    subword_coverage: float = Field(
        1.0, ge=0.98, le=1, description="Share of characters that get a token; try 0.9995 for Chinese."
    )
    subword_byte_fallback: bool = Field(
        False, description="Spell a character that has no token as its UTF-8 bytes, with 272 more tokens."
    )
    subword_sample_size: int = Field(
        1_000_000,
        gt=0,
        description="Learn from a random sample of at most this many lines, or about 100 MB.",
    )


class SubwordLearningOptions(SubwordSizeOptions):
    """Learning subwords (with -subword)."""

    seed: int = Field(3435, description="Seed of that sample.")


def split_keeping(text: str, spaces: str) -> list[str]:
    """Splits at white space, except at these characters."""
    if not spaces or text.isascii():
        return text.split()
    return re.findall(f"[\\S{spaces}]+", text.strip())


def learn_subword_model(lines: Iterable[str], algorithm: Algorithm, options: SubwordLearningOptions) -> bytes:
    """Each of the `OTHER_SPACES` in the text becomes a symbol of its own, so that outputs can have it."""
    usable = (line[:_LONGEST_SAMPLED_LINE] for line in lines if line)
    sample = reservoir_sample(usable, options.subword_sample_size, random.Random(options.seed))
    if not sample:
        raise UserError("The training files hold no text to learn subwords from.")
    logger.info("Learning a %s model from %d lines.", algorithm, len(sample))
    model, spells_all = io.BytesIO(), options.subword_byte_fallback
    spaces = [space for space in OTHER_SPACES if spells_all or any(space in line for line in sample)]
    extra = _BYTES + len(spaces) if spells_all else 0
    try:
        SentencePieceTrainer.train(
            sentence_iterator=iter(sample),
            model_writer=model,
            model_type=algorithm,
            vocab_size=options.subword_vocab_size + extra,
            byte_fallback=spells_all,
            hard_vocab_limit=False,
            character_coverage=options.subword_coverage,
            normalization_rule_name="identity",  # the default, NFKC, would rewrite ², ſ, ʰ and ½ for good
            user_defined_symbols=spaces,
            unk_surface="<unk>",
            max_sentence_length=MAX_LINE_BYTES,
            minloglevel=2,
        )
    except (RuntimeError, ValueError) as error:
        if needed := re.search(r"required_chars\. \d+ vs (\d+)", str(error)):
            raise UserError(
                f"-subword_vocab_size {options.subword_vocab_size} cannot hold the text's characters; "
                f"give at least {int(needed[1]) - extra}, or lower -subword_coverage."
            ) from None
        raise UserError(f"SentencePiece could not learn a model: {error}") from None
    return model.getvalue()


def read_subword_model(path: str) -> bytes:
    model = read_all(path)
    try:
        SentencePieceProcessor().load_from_serialized_proto(model)
    except (RuntimeError, ValueError):
        raise UserError(f"{path} is not a SentencePiece model; give the `.model` file.") from None
    return model


def parse_model(model: bytes) -> Any:
    try:
        from sentencepiece import sentencepiece_model_pb2  # slow to import
    except Exception as error:  # protobuf's VersionError, which its older releases lack
        raise UserError(
            f"sentencepiece needs a newer protobuf; run pip install -U protobuf. ({error})"
        ) from None
    return sentencepiece_model_pb2.ModelProto.FromString(model)  # type: ignore[attr-defined]


def restricted(proto: Any, allowed: Collection[str]) -> bytes:
    """A model that splits every other subword further. Single characters always stay."""
    for piece in proto.pieces:
        if piece.type == piece.NORMAL and len(piece.piece) > 1 and piece.piece not in allowed:
            piece.type = piece.UNUSED
    return proto.SerializeToString()


def reservoir_sample(lines: Iterable[str], size: int, rng: random.Random) -> list[str]:
    sample: list[str] = []
    characters = 0
    for seen, line in enumerate(lines):
        if seen < size:
            sample.append(line)
            if (characters := characters + len(line)) >= MOST_SAMPLED_CHARACTERS:
                size = len(sample)
        elif (slot := rng.randrange(seen + 1)) < size:
            sample[slot] = line
    return sample
