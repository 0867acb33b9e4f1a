"""The SentencePiece model of a run from scratch as a tokenizer.json, which transformers and browsers read."""

import json
from pathlib import Path
from typing import Any

from onmtlite.data.lexicon import Lexicon, Side
from onmtlite.data.subword import WORD_MARK, parse_model
from onmtlite.errors import require_extra
from onmtlite.vocab import SPECIALS

_SPACES = r"[\t-\r\x1c-\x20\x85\xa0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000▁]"  # as str.split


def tokenizer_obstacles(lexicon: Lexicon) -> list[str]:
    """What a tokenizer.json cannot express."""
    src, tokenizer = lexicon.src, lexicon.tgt.tokenizer
    if not isinstance(src, Side):
        return []  # the model's own options say so
    if not (model := tokenizer.sentencepiece):
        return ["a vocabulary without SentencePiece subwords (see -subword)"]
    proto = parse_model(model)
    is_shared = lexicon.shares_vocab and src.tokenizer.sentencepiece == model
    normalizer, trainer = proto.normalizer_spec, proto.trainer_spec
    has = {
        "source features": src.feature_vocabs,
        "two vocabularies (see -share_vocab)": not is_shared,
        "a SentencePiece model that is neither BPE nor unigram": trainer.model_type
        not in (trainer.BPE, trainer.UNIGRAM),
        "a SentencePiece model with rules of its own for spaces": trainer.treat_whitespace_as_suffix
        or not normalizer.add_dummy_prefix,
    }
    return [name for name, is_there in has.items() if is_there]


def write_tokenizer_json(lexicon: Lexicon, folder: Path) -> dict[str, Any]:
    """It adds no special token, as these models' sources have none. Returns what the configs say of it."""
    require_extra("tokenizers", "pretrained")
    from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers

    side = lexicon.tgt
    assert side.tokenizer.sentencepiece
    proto, tokens = parse_model(side.tokenizer.sentencepiece), side.vocab.tokens
    scores = {own.piece: own.score for own in proto.pieces if own.type in (own.NORMAL, own.USER_DEFINED)}
    spells_bytes = proto.trainer_spec.byte_fallback
    if proto.trainer_spec.model_type == proto.trainer_spec.UNIGRAM:
        lowest = min(scores.values())
        model: models.Model = models.Unigram(
            [(token, scores.get(token, lowest)) for token in tokens], side.vocab.specials.unk, spells_bytes
        )
    else:
        ids = {token: index for index, token in enumerate(tokens)}
        merges = [
            (subword[:cut], subword[cut:])
            for subword in sorted(scores.keys() & ids.keys(), key=lambda own: (-scores[own], ids[own]))
            for cut in range(1, len(subword))
            if subword[:cut] in ids and subword[cut:] in ids
        ]
        model = models.BPE(
            ids, merges, unk_token=side.vocab.unknown_token, fuse_unk=True, byte_fallback=spells_bytes
        )

    kept = "".join(token for token in scores if token.isspace())
    rules = proto.normalizer_spec.precompiled_charsmap
    tokenizer = Tokenizer(model)
    tokenizer.normalizer = normalizers.Sequence(
        [
            *([normalizers.Lowercase()] if side.tokenizer.lower else []),
            normalizers.NFC(),
            *([normalizers.Precompiled(rules)] if rules else []),
            normalizers.Replace(Regex(f"(?:(?![{kept}]){_SPACES})+" if kept else f"{_SPACES}+"), " "),
            normalizers.Strip(),
        ]
    )
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(WORD_MARK)
    tokenizer.decoder = decoders.Sequence([decoders.ByteFallback(), decoders.Metaspace(WORD_MARK)])
    tokenizer.add_special_tokens(list(SPECIALS))
    tokenizer.save(str(folder / "tokenizer.json"))

    named = {"tokenizer_class": "PreTrainedTokenizerFast"}
    settings = named | dict(zip(("unk_token", "pad_token", "bos_token", "eos_token"), SPECIALS, strict=True))
    inputs = {"model_input_names": ["input_ids", "attention_mask"], "clean_up_tokenization_spaces": False}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings | inputs, indent=2) + "\n", "utf-8")
    special = side.vocab.specials
    return named | {
        "bos_token_id": special.start,
        "decoder_start_token_id": special.start,
        "eos_token_id": special.eos,
        "pad_token_id": special.pad,
        "bad_words_ids": [[index] for index in special.never_output],
    }
