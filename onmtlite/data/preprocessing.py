"""Making prepared data, unless what is there was made from the same files and options."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from pydantic import Field

from onmtlite.data.aligned import TextOptions, idle_text_options
from onmtlite.data.corpora.cache import CacheWriter
from onmtlite.data.corpora.pipeline import LengthOptions, PipelineOptions
from onmtlite.data.corpora.reader import ThreadOptions
from onmtlite.data.corpora.selection import HoldOutOptions
from onmtlite.data.corpora.sources import Corpora, RawFileOptions, read_corpora
from onmtlite.data.corpora.stats import log_notes
from onmtlite.data.corpora.tokenizers import SubwordKindOptions, WordOptions
from onmtlite.data.corpora.vocabularies import (
    LexiconBuilder,
    VocabFileOptions,
    VocabSizeOptions,
    adapted,
    stored_lexicon,
)
from onmtlite.data.lexicon import Lexicon
from onmtlite.data.media import MEDIA_OPTIONS
from onmtlite.data.prepared import PreparedData, open_prepared, read_manifest, shards_folder, vocab_path
from onmtlite.data.subword import SubwordSizeOptions
from onmtlite.data.transforms.filters import FilterTooLong
from onmtlite.data.transforms.pretrained import AdaptOptions, PromptOptions
from onmtlite.errors import UserError
from onmtlite.io.checkpoint_names import find_checkpoint
from onmtlite.io.container import Header
from onmtlite.io.files import is_stream
from onmtlite.io.hub import is_pretrained
from onmtlite.io.locks import locked
from onmtlite.io.storage import is_file, local_only, redacted, version_of
from onmtlite.options import Config, Options
from onmtlite.options.config import explain_missing
from onmtlite.options.corpora import are_corpora
from onmtlite.registry import transforms

logger = logging.getLogger(__name__)

# What the tokens depend on, besides the transforms' options. preprocess and train both take these.
CORPUS_OPTIONS: tuple[type[Options], ...] = (
    RawFileOptions,
    TextOptions,
    HoldOutOptions,
    PipelineOptions,
    LengthOptions,
    WordOptions,
    SubwordKindOptions,
    SubwordSizeOptions,
    VocabFileOptions,
    VocabSizeOptions,
    PromptOptions,
    AdaptOptions,
    *MEDIA_OPTIONS,
)
_FOR_TEXT_SOURCES = {"src_seq_length", "src_seq_length_trunc", "src_vocab_size", "src_words_min_frequency"}
_INPUT_FILES = ("src_subword_model", "tgt_subword_model", "src_vocab", "tgt_vocab")


class PreprocessOptions(Options):
    """Input and output."""

    data: str = Field(
        "", description="Instead of -train_src: a block of corpora, usually in the -config file."
    )
    save_data: str = Field(min_length=1, description="Prefix of the output, which train takes as -data.")
    overwrite: bool = Field(False, description="Replace earlier output with this prefix.")
    report_every: int = Field(100000, gt=0, description="Log progress after about this many pairs.")


def read_input(config: Config) -> Corpora:
    """The corpora that preprocess is given."""
    data = config.values().get("data", "")
    if config.values().get("train_src"):
        return read_corpora(config, None)
    if not are_corpora(data):
        raise UserError(explain_missing(["train_src"]))
    return read_corpora(config, data)


def idle_options(corpora: Corpora, is_text: bool) -> set[str]:
    idle = idle_text_options(corpora.texts) | (set() if is_text else _FOR_TEXT_SOURCES)
    return idle if corpora.is_block else idle | {"src_feats_vocab"}


def preprocess(config: Config, plugins: Sequence[str]) -> None:
    options, corpora = config.read(PreprocessOptions), read_input(config)
    prefix = options.save_data
    local_only(prefix, "-save_data").parent.mkdir(parents=True, exist_ok=True)
    with locked(prefix, "-save_data"):
        recipe = _recipe(corpora, config, {"save_data": prefix})
        existing = [path for path in map(Path, (shards_folder(prefix), vocab_path(prefix))) if path.exists()]
        if existing and not options.overwrite:
            if len(existing) < 2 or not recipe or read_manifest(prefix).get("recipe") != recipe:
                raise UserError(
                    f"{existing[0]} exists, made from other files or options; add -overwrite to replace it."
                )
            open_prepared(prefix)  # raises if it has been damaged since
            logger.info("%s is up to date; -overwrite would make it again.", prefix)
            return
        source: Lexicon | LexiconBuilder
        if stored := stored_lexicon(config):
            corpora, source = adapted(corpora, config, stored, plugins=plugins)
        else:
            source = LexiconBuilder(corpora, config)
            corpora = source.corpora
        _warn_of_lost_noise(corpora)
        writer = CacheWriter(prefix, config.read(ThreadOptions), plugins, options.report_every)
        config.note_unread(idle_options(corpora, not corpora.train[0].media))
        writer.write(corpora, source, recipe).log_sizes()
    logger.info("Wrote %s and %s. Train with -data %s", vocab_path(prefix), shards_folder(prefix), prefix)


def cached(
    prefix: str, corpora: Corpora, config: Config, trained: Lexicon | None, plugins: Sequence[str]
) -> PreparedData:
    """For a run on raw files. The first of its processes to come writes it, and a restart finds it."""
    recipe = _recipe(corpora, config, length_values(config))
    if not recipe:
        raise UserError("train reads its files again when it resumes, so give a pipe to preprocess instead.")
    source = trained or LexiconBuilder(corpora, config)
    writer = CacheWriter(prefix, config.read(ThreadOptions), plugins)
    with locked(prefix, "-save_model", waits=True):
        with suppress(UserError):  # whatever is missing or damaged is made again
            data = open_prepared(prefix, config)
            if data.manifest["recipe"] == recipe and (trained or not data.is_reused):
                data = data.under(trained) if trained else data
                log_notes(data.manifest["notes"])
                return data
        logger.info("Preparing the training files as %s.", prefix)
        writer.write(corpora if isinstance(source, Lexicon) else source.corpora, source, recipe)
        return open_prepared(prefix, config)


def length_values(config: Config) -> Header:
    """They decide which pairs are kept, and how much of each."""
    cuts = config.read(PipelineOptions).model_dump(include={"src_seq_length_trunc", "tgt_seq_length_trunc"})
    return config.read(LengthOptions).model_dump() | cuts


def _recipe(corpora: Corpora, config: Config, more: Header) -> Header | None:
    """What the output depends on, or None if a pipe makes that unknowable."""
    groups = (*CORPUS_OPTIONS, *transforms.option_groups())
    names = {
        "preset",
        "seed",
        *["data"] * corpora.is_block,
        *(name for own in groups for name in own.model_fields),
    }
    options = {name: value for name, value in config.given.items() if name in names}
    for name in options.keys() & {"valid_src", "valid_tgt"}:  # as stored when there could be only one
        options[name] = options[name][0] if len(options[name]) == 1 else options[name]
    others = [
        options[name] for name in _INPUT_FILES if options.get(name) and not is_pretrained(options[name])
    ]
    others += options.get("trim_vocab_text", [])
    if any(map(is_stream, [text.path for text in corpora.texts] + others)):
        return None
    others = [*filter(is_file, map(find_checkpoint, others)), *options.get("test_src", ())]
    versions = {text.path: text.version() for text in corpora.texts} | {
        own: version_of(own) for own in others
    }
    if corpora.hold_out:  # a preset's or a checkpoint's values too
        more = more | corpora.hold_out.model_dump()
    inputs = {redacted(path): version for path, version in versions.items()}
    return redacted({"options": options | more, "inputs": inputs})


def _warn_of_lost_noise(corpora: Corpora) -> None:
    steps = (step for own in corpora.train for step in (*own.src.steps, *own.tgt.steps))
    noisy = {s.name for s in steps if s.for_translation() != s and not isinstance(s, FilterTooLong)}
    if noisy:
        logger.warning(
            f"Prepared data holds none of the noise of {', '.join(sorted(noisy))}; for that, give train the "
            "text itself."
        )
