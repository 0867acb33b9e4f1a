"""A pretrained model's lexicon as the tokenizer files of transformers."""

import json
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from onmtlite.data.lexicon import Lexicon, Side
from onmtlite.data.media.whisper import FRAME, HOP, SAMPLE_RATE, WhisperSource
from onmtlite.data.pretrained_tokenizers import families
from onmtlite.data.pretrained_tokenizers.reading import OUR_SETTINGS, SETTINGS
from onmtlite.data.transforms.pretrained import LANGUAGE, NO_TIMESTAMPS, PretrainedSubwords
from onmtlite.data.whisper_tokens import WhisperIds
from onmtlite.vocab import is_filler


def write_tokenizer(lexicon: Lexicon, folder: Path) -> dict[str, Any]:
    """Returns what config.json and generation_config.json must say of it, as ids may have moved."""
    if isinstance(lexicon.src, WhisperSource):
        return _write_whisper_processor(lexicon, lexicon.src, folder)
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


def _write_whisper_processor(lexicon: Lexicon, source: WhisperSource, folder: Path) -> dict[str, Any]:
    """The tokenizer and the feature extractor."""
    step, vocab, whisper = lexicon.tgt.tokenizer.pretrained, lexicon.tgt.vocab, WhisperIds.of(lexicon)
    assert step
    definition, ids = json.loads(step.model), _ids(lexicon.tgt)
    subwords, byte_level = definition["model"], families.BART.decoder
    # transformers tells text from the tokens after it by where they are listed, and by `special`.
    subwords["vocab"] = {token: index for token, index in ids.items() if index <= whisper.eos}
    added = [own | {"special": own["id"] < whisper.first_timestamp} for own in definition["added_tokens"]]
    frame = replace(step, before=(families.WHISPER_START, NO_TIMESTAMPS), after=(families.WHISPER_END,))
    theirs = {"added_tokens": added, "pre_tokenizer": byte_level, "decoder": byte_level}
    _write_json(folder / "tokenizer.json", definition | theirs | {"post_processor": _template(frame, ids)})
    settings = {
        "tokenizer_class": step.family,
        "additional_special_tokens": vocab.tokens[whisper.eos : whisper.first_timestamp],
        "clean_up_tokenization_spaces": False,
        OUR_SETTINGS: lexicon.prompt | {"audio_padding": source.options.audio_padding},
    }
    _write_json(folder / SETTINGS, settings)
    seconds = source.window_seconds
    extractor = {
        "feature_extractor_type": "WhisperFeatureExtractor",
        "processor_class": "WhisperProcessor",
        "feature_size": source.options.mel_bins,
        "chunk_length": int(seconds) if seconds.is_integer() else seconds,
        "sampling_rate": SAMPLE_RATE,
        "hop_length": HOP,
        "n_fft": FRAME,
    }
    _write_json(folder / "preprocessor_config.json", extractor)
    keys: dict[str, Any] = dict.fromkeys(("bos_token_id", "eos_token_id", "pad_token_id"), whisper.eos)
    keys |= {
        "decoder_start_token_id": vocab.specials.start,
        "suppress_tokens": list(vocab.specials.never_output),
        "begin_suppress_tokens": [whisper.space, whisper.eos],
        "no_timestamps_token_id": whisper.no_timestamps,
        "prev_sot_token_id": whisper.previous_text,
        "is_multilingual": bool(step.languages),
    }
    if step.languages:
        tasks = {task: ids[step.tag_format.format(task)] for task in ("transcribe", "translate")}
        keys |= {"lang_to_id": {tag: ids[tag] for tag in step.tags}, "task_to_id": tasks, "task": step.task}
    return keys | ({"language": step.tag_format.format(step.language)} if step.language else {})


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
