"""A model's tokenizer files as a lexicon, with a token for each row of its embeddings."""

import json
import re
from base64 import b64encode
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from onmtlite.data.lexicon import Lexicon, Side
from onmtlite.data.media.whisper import FRAMES_A_POSITION, FRAMES_A_SECOND, WhisperFeatures, WhisperSource
from onmtlite.data.pretrained_tokenizers import families
from onmtlite.data.pretrained_tokenizers.families import BOS, EOS, FAIRSEQ_SPECIALS, MASK, PAD, UNK
from onmtlite.data.subword import parse_model, read_subword_model
from onmtlite.data.subword_backends import definition_of, indexed
from onmtlite.data.tokenizer import Tokenizer
from onmtlite.data.transforms.pretrained import LANGUAGE, NO_TIMESTAMPS, PretrainedSubwords
from onmtlite.errors import UserError
from onmtlite.io.hub import CONFIG, Repository
from onmtlite.vocab import PretrainedVocab, SpecialIds, filler, is_filler

SETTINGS = "tokenizer_config.json"
OUR_SETTINGS = "onmtlite"  # a key there: what a fine-tuned model was trained with
TOKENIZER_FILES = (
    SETTINGS,
    "tokenizer.json",
    "added_tokens.json",
    "spiece.model",
    "sentencepiece.bpe.model",
    "vocab.json",
    "merges.txt",
    "source.spm",
    "target.spm",
    "target_vocab.json",
)

_ENGLISH_WHISPER_ROWS = 51864
_SENTINEL = re.compile(r"<extra_id_\d+>")


def load_lexicon(name: str) -> Lexicon:
    """Of hf://org/name or a folder, without its weights."""
    repository = Repository.open(name)
    if not (config := repository.json(CONFIG)):
        raise repository.lacks(CONFIG)
    generation = repository.json("generation_config.json")
    for file in TOKENIZER_FILES:
        repository.file(file)
    config |= {key: value for key, value in generation.items() if value is not None}
    return read_tokenizer(repository.folder, config.get("model_type", ""), config)


def read_tokenizer(folder: Path, model_type: str, config: Mapping[str, Any]) -> Lexicon:
    """`config` is config.json with the generation config over it."""
    try:
        lexicon = _TokenizerFiles(Repository(str(folder), folder), model_type, config).lexicon()
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise UserError(f"The tokenizer files in {folder} are damaged or do not fit ({error!r}).") from None
    for side in lexicon.sides.values():
        assert side.tokenizer.pretrained
        side.tokenizer.pretrained.backend.split("a")  # so that a damaged model is refused now
    return lexicon


@dataclass(frozen=True)
class _Subwords:
    model: bytes
    ids: Mapping[str, int]


class _TokenizerFiles:
    def __init__(self, files: Repository, model_type: str, config: Mapping[str, Any]) -> None:
        self._files, self._config = files, config
        self._settings, self._stored = files.json(SETTINGS), files.json("tokenizer.json")
        name = (self._settings.get("tokenizer_class") or config.get("tokenizer_class") or "").removesuffix(
            "Fast"
        )
        if not (family := families.BY_CLASS.get(name) if name else families.BY_MODEL_TYPE.get(model_type)):
            raise UserError(
                f"{files.name} needs the tokenizer {name or f'of {model_type}'}, and onmtlite reads only "
                f"{', '.join(families.BY_CLASS)}."
            )
        self._family = family
        listed = self._settings.get("added_tokens_decoder", {}).items()
        added = [{"content": token, "id": index} for token, index in files.json("added_tokens.json").items()]
        added += [token | {"id": int(index)} for index, token in listed] + self._stored.get(
            "added_tokens", []
        )
        self._added = {token["content"]: token for token in added}

    def lexicon(self) -> Lexicon:
        config, ours = self._config, self._settings.get(OUR_SETTINGS, {})
        src, tgt = self._subwords()
        rows = config.get("vocab_size") or max(src.ids.values()) + 1
        if self._family is families.WHISPER:
            features = WhisperFeatures(
                mel_bins=config.get("num_mel_bins", 80),
                window_frames=config.get("max_source_positions", 1500) * FRAMES_A_POSITION,
                audio_padding=ours.get("audio_padding", 30.0),
            )
            lexicon = Lexicon(WhisperSource(features), self._side("tgt", tgt, rows))
            return lexicon.prompted(src_lang=ours.get("src_lang"), task=ours.get("task"))
        lexicon = Lexicon(
            self._side("src", src, rows), self._side("tgt", tgt, config.get("decoder_vocab_size") or rows)
        )
        prefix = config.get("prefix")  # what transformers' pipelines put before each source
        prefix = prefix.strip() if isinstance(prefix, str) else None
        return lexicon.prompted(prefix, ours.get("src_lang"), ours.get("tgt_lang"))

    def _subwords(self) -> tuple[_Subwords, _Subwords]:
        """Of the source and of the target."""
        if self._family is families.MARIAN:
            target = "target_vocab.json" if self._settings.get("separate_vocabs") else "vocab.json"
            return self._numbered("source.spm", "vocab.json"), self._numbered("target.spm", target)
        if self._family is families.M2M100:
            if (codes := self._settings.get("language_codes", "m2m100")) != "m2m100":
                raise UserError(f"onmtlite does not know the language_codes {codes} of {self._files.name}.")
            plain = self._numbered("sentencepiece.bpe.model", "vocab.json")
            tags = enumerate(map(self._family.tag_format.format, families.M2M100_LANGUAGES), len(plain.ids))
            both = replace(plain, ids={tag: index for index, tag in tags} | dict(plain.ids))
        elif self._family is families.BYT5:
            sentinels = (f"<extra_id_{number}>" for number in range(125))
            both = _Subwords(b"", _numbers([PAD, EOS, UNK, *map(chr, range(256)), *sentinels]))
        else:
            definition = self._definition()
            vocab = definition["model"]["vocab"]
            ids = vocab if isinstance(vocab, dict) else _numbers([token for token, _ in vocab])
            both = _Subwords(json.dumps(definition).encode(), ids)
        return both, both

    def _numbered(self, model: str, vocab: str) -> _Subwords:
        return _Subwords(read_subword_model(str(self._path(model))), self._files.json(self._path(vocab).name))

    def _definition(self) -> dict[str, Any]:
        family, stored = self._family, self._stored
        if stored:
            model, normalizer = stored["model"], stored.get("normalizer") or {}
            maps = [
                own for own in normalizer.get("normalizers", [normalizer]) if own.get("type") == "Precompiled"
            ]
            model = model | {"type": "BPE" if "merges" in model else "Unigram", "dropout": None}
        elif family in (families.BART, families.WHISPER):
            lines = self._path("merges.txt").read_text("utf-8-sig").splitlines()
            merges = [line for line in lines if line and not line.startswith("#version")]
            model, maps = (
                {"type": "BPE", "vocab": self._files.json(self._path("vocab.json").name), "merges": merges},
                [],
            )
        else:
            model, maps = self._from_sentencepiece()
        pre_tokenizer, normalizers = family.pre_tokenizer, [*maps, *family.normalizers]
        if family is families.BART:
            pre_tokenizer = pre_tokenizer | {"add_prefix_space": bool(self._settings.get("add_prefix_space"))}
        elif family is families.NLLB:
            model, normalizers = model | {"unk_token": UNK, "fuse_unk": True}, normalizers if maps else []
        return definition_of(model | {"byte_fallback": False}, normalizers, pre_tokenizer, family.decoder)

    def _from_sentencepiece(self) -> tuple[dict[str, Any], list[dict[str, Any]]]:
        """A unigram model, and any character map."""
        name = {families.T5.name: "spiece.model", families.MBART_50.name: "sentencepiece.bpe.model"}
        proto = parse_model(
            read_subword_model(str(self._path(name.get(self._family.name, "tokenizer.json"))))
        )
        vocab = [(subword.piece, subword.score) for subword in proto.pieces]
        if self._family is families.T5:
            sentinels = reversed(range(self._settings.get("extra_ids", 100)))
            vocab += [(f"<extra_id_{number}>", 0.0) for number in sentinels]
        else:
            last = [*families.MBART_LANGUAGES, MASK]
            vocab = [
                *((token, 0.0) for token in FAIRSEQ_SPECIALS),
                *vocab[3:],
                *((token, 0.0) for token in last),
            ]
        unk_id = [token for token, _ in vocab].index(UNK)
        table = b64encode(proto.normalizer_spec.precompiled_charsmap).decode()
        maps = [{"type": "Precompiled", "precompiled_charsmap": table}] if table else []
        return {"type": "Unigram", "unk_id": unk_id, "vocab": vocab}, maps

    def _side(self, side: str, subwords: _Subwords, rows: int) -> Side:
        family, config = self._family, self._config
        added = {token: own["id"] for token, own in self._added.items() if token not in subwords.ids}
        by_id = {index: token for token, index in (added | dict(subwords.ids)).items()}
        tokens = [by_id[row] if row in by_id else filler(row) for row in range(rows)]
        languages, unwritten = self._languages(tokens), list[str]()
        if family is families.WHISPER:  # older files lack the timestamps, and none calls them special
            first = tokens.index(NO_TIMESTAMPS) + 1
            steps = range(rows - first)
            tokens[first:] = [f"<|{step * FRAMES_A_POSITION / FRAMES_A_SECOND:.2f}|>" for step in steps]
            unwritten = tokens[tokens.index(families.WHISPER_END) :]
        tags = [] if family is families.MARIAN else map(family.tag_format.format, languages)
        special = {
            UNK,
            PAD,
            BOS,
            EOS,
            MASK,
            *tags,
            *unwritten,
            *(t for t, own in self._added.items() if own.get("special")),
        }
        reserved = [t for t in tokens if t in special or is_filler(t) or _SENTINEL.fullmatch(t)]
        words = [token for token in self._added if token not in special and not _SENTINEL.fullmatch(token)]
        model = subwords.model
        if family.backend == "tokenizers":
            kept = {*words, *reserved}.intersection(tokens)
            definition = json.loads(model)
            definition["added_tokens"] = [
                _added_token(token, token not in words, self._added.get(token, {}))
                for token in tokens
                if token in kept and not is_filler(token)
            ]
            model = indexed(definition, _without_last_fillers(tokens))
        step = PretrainedSubwords(
            family.name,
            side,
            family.backend,
            model,
            tuple(reserved),
            family.before,
            (EOS,) if side == "src" else (),
        )
        if family is families.WHISPER and not config.get("is_multilingual", rows > _ENGLISH_WHISPER_ROWS):
            step = replace(step, before=(NO_TIMESTAMPS,))
        elif languages and (LANGUAGE in family.before or side == "src"):
            named = {families.MARIAN.name: "tgt", families.WHISPER.name: "src"}.get(family.name, side)
            option = f"{named}_lang"
            step = replace(step, language_option=option, tag_format=family.tag_format, languages=languages)
        if side == "src" and family is families.NLLB and self._settings.get("legacy_behaviour"):
            step = replace(step, before=(), after=(EOS, LANGUAGE))
        if side == "tgt" and family is families.BART:
            step = replace(step, forces_start=config.get("forced_bos_token_id") == tokens.index(BOS))
        ids = _numbers(tokens)
        vocab = PretrainedVocab(tokens, self._special_ids(side, ids), map(ids.__getitem__, reserved))
        return Side(Tokenizer(steps=(step,)), vocab)

    def _languages(self, tokens: list[str]) -> tuple[str, ...]:
        pattern, known = re.compile(self._family.language_pattern), self._family.tag_format.format
        found = [match[1] for match in map(pattern.fullmatch, tokens) if match]
        added = self._settings.get(OUR_SETTINGS, {}).get("languages", ())  # they may have any name
        return tuple(dict.fromkeys([*found, *(name for name in added if known(name) in tokens)]))

    def _special_ids(self, side: str, ids: Mapping[str, int]) -> SpecialIds:
        """A source with a vocabulary of its own only needs its unknown and pad tokens."""
        config = {} if side == "src" and self._settings.get("separate_vocabs") else self._config
        unk, pad, usual, end = self._family.specials
        start, eos = config.get("decoder_start_token_id"), config.get("eos_token_id") or ids[end]
        banned = tuple(own[0] for own in config.get("bad_words_ids") or () if len(own) == 1)
        banned += tuple(config.get("suppress_tokens") or ())
        specials = SpecialIds(
            ids[unk],
            ids[pad],
            ids[usual] if start is None else start,
            eos[0] if isinstance(eos, list) else eos,
            banned,
        )
        if not all(0 <= index < len(ids) for index in (specials.start, specials.eos, *banned)):
            raise ValueError(f"the config's token ids go beyond the {len(ids)} tokens")
        return specials

    def _path(self, name: str) -> Path:
        if not (path := self._files.file(name)):
            raise self._files.lacks(f"{name}, which {self._family.name} needs")
        return path


def _numbers(tokens: list[str]) -> dict[str, int]:
    return {token: index for index, token in enumerate(tokens)}


def _without_last_fillers(tokens: list[str]) -> list[str]:
    return tokens[: next(row for row in range(len(tokens), 0, -1) if not is_filler(tokens[row - 1]))]


def _added_token(token: str, is_special: bool, stored: Mapping[str, Any]) -> dict[str, Any]:
    flags = {"single_word": False, "lstrip": False, "rstrip": False, "normalized": not is_special}
    return {
        "content": token,
        **{name: stored.get(name, usual) for name, usual in flags.items()},
        "special": is_special,
    }
