"""A pretrained model's lexicon as the tokenizer files of transformers."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from onmtlite.data.lexicon import Lexicon, Side
from onmtlite.data.pretrained_tokenizers import families
from onmtlite.data.pretrained_tokenizers.reading import OUR_SETTINGS, SETTINGS
from onmtlite.data.transforms.pretrained import LANGUAGE, PretrainedSubwords
from onmtlite.vocab import is_filler


def write_tokenizer(lexicon: Lexicon, folder: Path) -> dict[str, Any]:
    """Returns what config.json and generation_config.json must say of it, as ids may have moved."""
    settings = _write_subwords(lexicon, folder)
    _write_json(folder / SETTINGS, settings | {"clean_up_tokenization_spaces": False})
    specials, start = lexicon.tgt.vocab.specials, lexicon.tgt.tokenizer.pretrained
    keys: dict[str, Any] = {
        "tokenizer_class": settings["tokenizer_class"],
        "pad_token_id": specials.pad,
        "eos_token_id": specials.eos,
        "decoder_start_token_id": specials.start,
    }
    if specials.never_output:
        keys["bad_words_ids"] = [[index] for index in specials.never_output]
    if start and (start.language or not start.language_option) and lexicon.forced_start:
        keys["forced_bos_token_id"] = lexicon.forced_start[0]
    if prefix := lexicon.prompt.get("src_prefix"):
        keys["prefix"] = f"{prefix.removesuffix(' ')} "
    return keys


def _write_subwords(lexicon: Lexicon, folder: Path) -> dict[str, Any]:
    """Returns the content of tokenizer_config.json."""
    src, tgt = lexicon.sides.values()
    step, target_step = src.tokenizer.pretrained, tgt.tokenizer.pretrained
    assert step and target_step
    family, ids = families.BY_CLASS[step.family], _ids(src)
    languages = {name: value for name, value in lexicon.prompt.items() if name != "src_prefix"}
    settings: dict[str, Any] = {"tokenizer_class": family.name}
    if step.languages:
        settings[OUR_SETTINGS] = languages | {"languages": step.languages}
    if family is families.MARIAN:
        (folder / "source.spm").write_bytes(step.model)
        (folder / "target.spm").write_bytes(target_step.model)
        _write_json(folder / "vocab.json", ids)
        if not lexicon.shares_vocab:
            _write_json(folder / "target_vocab.json", _ids(tgt))
        return settings | {"separate_vocabs": not lexicon.shares_vocab}
    if family is families.M2M100:  # transformers numbers its languages from the end of vocab.json
        (folder / "sentencepiece.bpe.model").write_bytes(step.model)
        tags = set(step.tags)
        _write_json(
            folder / "vocab.json", {token: index for token, index in ids.items() if token not in tags}
        )
        settings["added_tokens_decoder"] = {ids[tag]: {"content": tag, "special": True} for tag in step.tags}
        known = {name: value for name, value in languages.items() if value in families.M2M100_LANGUAGES}
        return settings | known | {"additional_special_tokens": step.tags}
    if family is families.BYT5:
        return settings
    definition = json.loads(step.model)
    _write_json(folder / "tokenizer.json", definition | {"post_processor": _template(step, ids)})
    if family is families.T5:
        settings["extra_ids"] = sum(token.startswith("<extra_id_") for token in step.reserved)
    elif family is families.BART:
        settings["add_prefix_space"] = definition["pre_tokenizer"]["add_prefix_space"]
    elif family is families.NLLB:
        settings |= languages | {"additional_special_tokens": step.tags, "legacy_behaviour": not step.before}
    else:  # its class takes a new language only once it is loaded
        settings |= {name: value for name, value in languages.items() if value in families.MBART_LANGUAGES}
    return settings


def _template(step: PretrainedSubwords, ids: Mapping[str, int]) -> dict[str, Any]:
    """The tokens around a source, for programs that read nothing but tokenizer.json."""
    ends = ([step.language if own == LANGUAGE else own for own in end] for end in (step.before, step.after))
    before, after = (list(filter(None, end)) for end in ends)

    def around(*texts: str) -> list[dict[str, Any]]:
        parts = [*before, *texts, *after]
        return [{"Sequence" if own in texts else "SpecialToken": {"id": own, "type_id": 0}} for own in parts]

    special = {token: {"id": token, "ids": [ids[token]], "tokens": [token]} for token in (*before, *after)}
    return {
        "type": "TemplateProcessing",
        "single": around("A"),
        "pair": around("A", "B"),
        "special_tokens": special,
    }


def _ids(side: Side) -> dict[str, int]:
    return {token: index for index, token in enumerate(side.vocab.tokens) if not is_filler(token)}


def _write_json(path: Path, content: Mapping[str, Any]) -> None:
    path.write_text(json.dumps(content, ensure_ascii=False), "utf-8")
