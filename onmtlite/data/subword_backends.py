"""The three ways in which pretrained models split text: `tokenizers`, SentencePiece, and plain bytes."""

import json
import unicodedata
from abc import ABC, abstractmethod
from base64 import b64decode, b64encode
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import groupby, pairwise
from typing import Any

from sentencepiece import SentencePieceNormalizer, SentencePieceProcessor, set_min_log_level

from onmtlite.data.subword import WORD_MARK, parse_model, restricted
from onmtlite.errors import UserError, require_extra


class SubwordBackend(ABC):
    """It deals in tokens; their ids are the vocabulary's business."""

    def __init__(self, model: bytes) -> None:
        self.model = model

    @abstractmethod
    def split(self, text: str) -> list[str]:
        """A run of unknown characters is one token, spelt as in the text."""

    @abstractmethod
    def join(self, tokens: list[str]) -> str: ...

    def knows(self, token: str) -> bool:
        """Whether it is a subword of the model, which the vocabulary may still lack."""
        return False

    def normalized(self, text: str) -> str:
        """As the model rewrites it before splitting, such as … to three dots."""
        return text

    def rewritten(self, characters: Iterable[str]) -> set[str]:
        """The visible ones that it cannot write, since it reads them as others."""
        visible = (own for own in characters if len(own) == 1 and own.isprintable() and not self.knows(own))
        composed = (own for own in visible if unicodedata.is_normalized("NFC", own))
        return {own for own in composed if self.normalized(own).strip(f" {WORD_MARK}") not in (own, "")}

    def needed_for(self, tokens: Collection[str]) -> set[str]:
        """The tokens, and all that splitting passes through on its way to them."""
        return set(tokens)

    def fitted(self, tokens: Sequence[str]) -> bytes:
        """The model for a vocabulary that has gained characters or lost subwords."""
        return self.model


class TokenizersBackend(SubwordBackend):
    """Its model is a tokenizer.json whose ids are the vocabulary's."""

    def __init__(self, model: bytes) -> None:
        require_extra("tokenizers", "pretrained")
        from tokenizers import Tokenizer

        super().__init__(model)
        try:
            self._library = Tokenizer.from_buffer(model)
        except ValueError as error:
            raise UserError(f"The model's tokenizer is damaged: {error}.") from None
        self._library.encode_special_tokens = True
        self._unknown = getattr(self._library.model, "unk_token", None)  # only BPE loses the spelling

    def split(self, text: str) -> list[str]:
        tokens = self._library.encode(text, add_special_tokens=False).tokens
        if self._unknown is None or self._unknown not in tokens:
            return tokens
        text = self.normalized(text).replace(" ", WORD_MARK)
        runs = ("".join(run) for is_known, run in groupby(text, self.knows) if not is_known)
        return [next(runs, token) if token == self._unknown else token for token in tokens]

    def join(self, tokens: list[str]) -> str:
        decoder = self._library.decoder
        return decoder.decode(tokens) if decoder else " ".join(tokens)

    def knows(self, token: str) -> bool:
        return self._library.token_to_id(token) is not None

    def normalized(self, text: str) -> str:
        normalizer = self._library.normalizer
        return normalizer.normalize_str(text) if normalizer else text

    def needed_for(self, tokens: Collection[str]) -> set[str]:
        ranks = {pair: rank for rank, pair in enumerate(_merges(json.loads(self.model)["model"]))}
        return {*tokens, *(part for token in tokens for part in _merged_on_the_way(token, ranks))}

    def fitted(self, tokens: Sequence[str]) -> bytes:
        definition = json.loads(self.model)
        if kept := self.rewritten(tokens):
            first = definition["normalizer"]["normalizers"][0]
            table = _without_rules_for(kept, b64decode(first["precompiled_charsmap"]))
            first["precompiled_charsmap"] = b64encode(table).decode()
        return indexed(definition, tokens)


class SentencePieceBackend(SubwordBackend):
    def __init__(self, model: bytes) -> None:
        super().__init__(model)
        self._library = SentencePieceProcessor(model_proto=model)

    def split(self, text: str) -> list[str]:
        return self._library.encode(text, out_type=str)

    def join(self, tokens: list[str]) -> str:
        # A subword of the other side's model keeps its word mark.
        return self._library.decode_pieces(tokens).replace(WORD_MARK, " ").strip()

    def knows(self, token: str) -> bool:
        return not self._library.is_unknown(self._library.piece_to_id(token))

    def normalized(self, text: str) -> str:
        return self._library.normalize(text)

    def fitted(self, tokens: Sequence[str]) -> bytes:
        proto, kept = parse_model(self.model), set(tokens)
        if unchanged := self.rewritten(tokens):
            rules = proto.normalizer_spec
            rules.precompiled_charsmap = _without_rules_for(unchanged, rules.precompiled_charsmap)
        lowest = min(piece.score for piece in proto.pieces)
        for character in (token for token in tokens if len(token) == 1 and not self.knows(token)):
            proto.pieces.add(piece=character, score=lowest)
        return restricted(proto, kept)


class ByteBackend(SubwordBackend):
    """Each byte of UTF-8 is a token, spelt as the character of that number."""

    def split(self, text: str) -> list[str]:
        return list(text.encode().decode("latin-1"))

    def join(self, tokens: list[str]) -> str:
        return "".join(tokens).encode("latin-1", "ignore").decode(errors="ignore")


BACKENDS: dict[str, type[SubwordBackend]] = {
    "tokenizers": TokenizersBackend,
    "sentencepiece": SentencePieceBackend,
    "bytes": ByteBackend,
}


def definition_of(
    model: Mapping[str, Any],
    normalizers: Sequence[Mapping[str, Any]],
    pre_tokenizer: Mapping[str, Any],
    decoder: Mapping[str, Any],
) -> dict[str, Any]:
    """The content of a tokenizer.json."""
    normalizer = {"type": "Sequence", "normalizers": normalizers} if normalizers else None
    parts = {"normalizer": normalizer, "pre_tokenizer": pre_tokenizer, "decoder": decoder, "model": model}
    return {"version": "1.0", "added_tokens": [], "post_processor": None, **parts}


def indexed(definition: Mapping[str, Any], tokens: Sequence[str]) -> bytes:
    """A tokenizer.json with exactly these tokens in this order.

    New ones go into the model itself, as an "added token" would be followed by a space in outputs.
    """
    model, ids = dict(definition["model"]), {token: index for index, token in enumerate(tokens)}
    if model["type"] == "Unigram":
        scores = dict(model["vocab"])
        lowest = min(scores.values())
        if model["unk_id"] is not None:
            model["unk_id"] = ids[model["vocab"][model["unk_id"]][0]]
        model["vocab"] = [[token, scores.get(token, lowest)] for token in tokens]
    else:
        model["vocab"] = ids
    if model["type"] == "BPE":
        model["merges"] = [[a, b] for a, b in _merges(model) if a in ids and b in ids and a + b in ids]
    added = [own | {"id": ids[own["content"]]} for own in definition["added_tokens"] if own["content"] in ids]
    return json.dumps({**definition, "model": model, "added_tokens": added}, ensure_ascii=False).encode()


def _without_rules_for(characters: Collection[str], table: bytes) -> bytes:
    """SentencePiece's compiled character map, changed to leave these characters as they are."""
    set_min_log_level(2)  # it reports its progress on standard error
    model = parse_model(b"")
    model.normalizer_spec.precompiled_charsmap = table
    rules = SentencePieceNormalizer(normalizer_spec=model.normalizer_spec).Decompile()
    kept = SentencePieceNormalizer(norm_map=[rule for rule in rules if rule[0] not in characters])
    return parse_model(kept.serialized_model_proto()).normalizer_spec.precompiled_charsmap


def _merges(model: Mapping[str, Any]) -> Iterable[tuple[str, str]]:
    pairs = (merge.split(" ") if isinstance(merge, str) else merge for merge in model.get("merges", ()))
    return ((left, right) for left, right in pairs)


def _merged_on_the_way(token: str, ranks: Mapping[tuple[str, str], int]) -> Iterable[str]:
    parts = list(token)
    while merges := [(ranks[pair], place) for place, pair in enumerate(pairwise(parts)) if pair in ranks]:
        place = min(merges)[1]
        parts[place] += parts.pop(place + 1)
        yield parts[place]
