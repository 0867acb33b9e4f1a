"""Opening a run's training data: prepared data, the corpora of a `data:` block, or raw files."""

import logging
from collections import deque
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np
from pydantic import Field

from onmtlite.data.adaptation import extend_lexicon, refit_lexicon
from onmtlite.data.corpora.mixture import Pools, PreparedPools, StreamedPools, StreamingOptions, WeightOptions
from onmtlite.data.corpora.reader import ThreadOptions, counted, in_memory, read_in_order
from onmtlite.data.corpora.sources import Corpora, read_corpora
from onmtlite.data.corpora.stats import LARGE_SHARE, CorpusStats, log_notes
from onmtlite.data.corpora.tokenizers import with_new_tokenizers
from onmtlite.data.corpora.vocab_builder import SampleFolderOptions, dumped, first_chunks
from onmtlite.data.corpora.vocabularies import (
    Counts,
    LexiconBuilder,
    VocabFileOptions,
    VocabSizeOptions,
    adapted,
    new_words,
    stored_lexicon,
)
from onmtlite.data.lexicon import Lexicon
from onmtlite.data.media.whisper import WhisperOptions, WhisperSource
from onmtlite.data.prepared import Dataset, PreparedData, open_prepared
from onmtlite.data.preprocessing import CORPUS_OPTIONS, cached, idle_options, length_values
from onmtlite.data.shards import SIDES
from onmtlite.data.transforms.pretrained import AdaptOptions, PromptOptions
from onmtlite.documents.traits import TextTraits
from onmtlite.errors import UserError
from onmtlite.io.container import Header
from onmtlite.io.storage import is_url, plain_path, scratch_folder
from onmtlite.options import Config, Options
from onmtlite.options.corpora import are_corpora
from onmtlite.registry import transforms

logger = logging.getLogger(__name__)

_SPARE_TOKENS = 5  # that -max_length_ratio adds
REPORT_SAMPLE = 2000  # training pairs
_FAR_BEYOND = 4  # times the longest of them
_ALWAYS_QUICK = 200  # tokens


class DataSourceOptions(Options):
    """Data."""

    data: str = Field(
        "",
        description="preprocess's -save_data, or a block of corpora. Or give -train_src instead.",
    )


class DumpOptions(SampleFolderOptions):
    """Corpora."""

    n_sample: int = Field(
        0, ge=-1, description="Write this many transformed lines of each corpus, and do not train; -1 is all."
    )


OPTIONS = (
    DataSourceOptions,
    WeightOptions,
    *CORPUS_OPTIONS,
    ThreadOptions,
    StreamingOptions,
    DumpOptions,
    transforms,
)


@dataclass(frozen=True)
class OpenedData:
    lexicon: Lexicon
    train: Pools
    valid: Dataset | None
    is_block: bool = False
    idle: set[str] = field(default_factory=set)  # the options that this data leaves without effect
    lasting: Header = field(default_factory=dict)  # those that a resumed run needs, to keep the same pairs
    vocabulary_owner: str | None = None  # none if the share of unknown tokens was logged on preparing

    @cached_property
    def _sample(self) -> Dataset:
        return self.train.sample(REPORT_SAMPLE)

    @cached_property
    def _sampled(self) -> np.ndarray:
        """The sample may be all the pairs. These are few enough, and spread over it."""
        return np.arange(0, len(self._sample), len(self._sample) // REPORT_SAMPLE + 1)

    def mean_length(self, side: str) -> float:
        """Of a sample of the training pairs."""
        return float(self._sample.lengths(side, self._sampled).mean())

    def traits(self, by_default: bool, caps_length: bool) -> Header:
        """What a checkpoint records of the pairs; nothing unless both sides are plain text."""
        if not self.lexicon.src.is_text or self.lexicon.has_features:
            return {}
        sample, prefix = self._sample, self.lexicon.prompt.get("src_prefix", "").strip()
        pairs = [
            (sample.text("src", own).removeprefix(prefix), sample.text("tgt", own))
            for own in self._sampled.tolist()
        ]
        source, target = map(self.mean_length, SIDES)
        ratio = target / max(source - len(self.lexicon.src.tokens("a")) + 1, 1)  # less what every line gets
        traits = asdict(TextTraits.of(pairs, ratio, by_default))
        if caps_length:
            sources, targets = (sample.lengths(side, self._sampled) for side in SIDES)
            needed = float(np.quantile((targets + 1.0 - _SPARE_TOKENS) / sources.clip(min=1), 0.999))
            traits["max_length_ratio"] = round(max(2 * ratio, needed), 1)
        return traits

    def report(self) -> None:
        self.lexicon.log_sizes()
        logger.info(" * %d training and %d validation pairs", len(self.train), len(self.valid or ()))
        for side in SIDES:
            if self.vocabulary_owner and side in self.lexicon.sides:
                unknown = self._sample.unknown_percentage(side, REPORT_SAMPLE)
                logger.log(
                    logging.WARNING if unknown >= 100 * LARGE_SHARE else logging.INFO,
                    f" * {unknown:.1f}% of the {side} tokens are unknown to the {self.vocabulary_owner}",
                )
            if self.valid:
                _warn_of_long_pairs(self.valid, self._sample, side)


def open_training_data(
    config: Config,
    trained: Lexicon | None = None,
    *,
    extends: bool = False,
    is_weighted: bool = True,
    cache: str = "",
    plugins: Sequence[str] = (),
) -> OpenedData:
    """Under its own lexicon, or that of a model that is already `trained`, which the data `extends` or not.

    Raw files are prepared beside the path `cache`, unless transforms are to add noise to each pass.
    """
    corpora = _named_corpora(config)
    if not corpora:
        data = _open_prepared(config, trained, extends)
        pools = _prepared_pools(data, config, is_weighted)
        return OpenedData(data.lexicon, pools, data.valid, vocabulary_owner="checkpoint" if trained else None)

    lexicon = trained.located(config) if trained else stored_lexicon(config)
    if lexicon:
        if corpora.is_block:  # a restarted command repeats them
            config.read(VocabFileOptions), config.read(VocabSizeOptions)
        corpora, lexicon = adapted(corpora, config, lexicon, extends, plugins)
    train: Pools
    if corpora.is_block:
        config.read(DumpOptions)  # build_vocab's -save_data, in the same file
    if corpora.is_block or corpora.train[0].transform_names:
        if not lexicon:
            builder = LexiconBuilder(corpora, config)
            lexicon = builder.build(lambda: _count(builder.corpora, config, plugins))
            corpora = builder.corpora
        elif not lexicon.src.is_text:  # to find a missing or damaged file now
            _count(corpora, config, plugins)
        train = StreamedPools(
            corpora.train,
            lexicon,
            is_weighted and corpora.is_block,
            config.read(StreamingOptions).num_workers,
            plugins,
        )
        valid, owner = _validation_set(corpora, lexicon), "vocabulary"
    else:
        data = cached(_cache_prefix(cache), corpora, config, lexicon, plugins)
        lexicon, train, valid, owner = (
            data.lexicon,
            _prepared_pools(data, config, is_weighted),
            data.valid,
            None,
        )
    lasting = {} if corpora.is_block else length_values(config)
    lasting |= corpora.hold_out.model_dump() if corpora.hold_out else {}
    idle = idle_options(corpora, lexicon.src.is_text)
    return OpenedData(
        lexicon, train, valid, corpora.is_block, idle, lasting, "checkpoint" if trained else owner
    )


def write_samples(config: Config) -> bool:
    """For `train -n_sample`. False if that is not asked for."""
    if not config.values().get("n_sample") or not (corpora := _named_corpora(config)):
        return False
    options, seed = config.read(DumpOptions), config.values().get("seed", -1) + 1
    corpora = with_new_tokenizers(corpora, config, config.read(VocabFileOptions).share_vocab)
    deque(dumped(first_chunks(corpora, options.n_sample, seed), corpora, options.folder), maxlen=0)
    logger.warning("Nothing was trained, as -n_sample is set; give -n_sample 0 to train.")
    return True


def _named_corpora(config: Config) -> Corpora | None:
    """None for prepared data. A config file may name both, the raw files for preprocess's sake."""
    data, data_source, raw_source = (
        config.values().get("data"),
        config.source("data"),
        config.source("train_src"),
    )
    if (
        raw_source
        and config.values()["train_src"]
        and not (data and data_source and data_source[0] >= raw_source[0])
    ):
        return read_corpora(config, None)
    if not config.read(DataSourceOptions).data:
        raise UserError("Missing -data or -train_src. Run with -h to see the options.")
    return read_corpora(config, data) if data and are_corpora(data) else None


def _open_prepared(config: Config, trained: Lexicon | None, extends: bool) -> PreparedData:
    data = open_prepared(config.read(DataSourceOptions).data, config)
    applied = (data.manifest.get("recipe") or {}).get("options", {}).get("transforms")
    if (wanted := config.given.get("transforms")) and wanted != applied:
        raise UserError("-transforms needs a `data:` block or -train_src; prepared data is already split.")
    if not trained:
        return data
    if trained.is_pretrained:
        return data.under(_refitted_as(data, trained, config))
    lexicon = trained.located(config, data.manifest.get("src_dir") or ".")
    sides = data.lexicon.sides
    words = {name: side.vocab.words if extends else [] for name, side in sides.items()}
    if extends and data.is_reused:
        words = new_words(lexicon, config, data.train.token_counts, False)
    data.under(lexicon)  # refuses other tokenizers before anything is said to be added
    return data.under(extend_lexicon(lexicon, words))


def _refitted_as(data: PreparedData, pretrained: Lexicon, config: Config) -> Lexicon:
    """Repeats what preprocess did, so the result is the data's own lexicon if it came from this model."""
    if not data.lexicon.is_pretrained:
        return pretrained
    given = (data.manifest.get("recipe") or {}).get("options", {})
    options = Config(given).read(AdaptOptions)
    wanted = config.read(PromptOptions).model_dump() | config.read(AdaptOptions).model_dump()
    prepared = options.model_dump() | (prompt := data.lexicon.prompt)
    if isinstance(source := data.lexicon.src, WhisperSource):
        wanted |= config.read(WhisperOptions).model_dump()
        prepared = {"task": "transcribe", "audio_padding": source.options.audio_padding} | prepared
    for name in sorted(wanted.keys() & config.given.keys()):
        if wanted[name] != prepared.get(name, ""):
            raise UserError(f"-{name} changes the tokens, so give it to preprocess and leave it out here.")
    if not (source.is_text and pretrained.src.is_text):  # Whisper's vocabulary never grows
        is_same = {*data.lexicon.tgt.vocab.tokens} <= {*pretrained.tgt.vocab.tokens}
        return data.lexicon if is_same and source.shape == pretrained.src.shape else pretrained
    lexicon = pretrained.prompted(
        prompt.get("src_prefix", ""), prompt.get("src_lang"), prompt.get("tgt_lang"), options.add_langs
    )
    seen = {name: side.vocab.words for name, side in data.lexicon.sides.items()}
    return refit_lexicon(lexicon, seen, options.trim_vocab)


def _count(corpora: Corpora, config: Config, plugins: Sequence[str]) -> Counts:
    return counted(
        read_in_order(corpora.train, config.read(ThreadOptions).num_threads, plugins)
    ).token_counts()


def _cache_prefix(beside: str) -> str:
    """Shards are memory-mapped, so they must be on this machine."""
    if beside and not is_url(beside := plain_path(beside)):
        Path(beside).parent.mkdir(parents=True, exist_ok=True)
        return f"{beside}.data"
    scratch_folder().mkdir(0o700, exist_ok=True)
    return str(scratch_folder() / "data")


def _prepared_pools(data: PreparedData, config: Config, is_weighted: bool) -> PreparedPools:
    """A `data:` block's weights hold unless -data_ids replaces them."""
    options, weights = config.read(WeightOptions), data.manifest.get("weights", {})
    if len(weights) > 1 and not options.data_ids:
        options = WeightOptions(data_ids=list(weights), data_weights=list(weights.values()))
    return PreparedPools(data.train, options, is_weighted)


def _validation_set(corpora: Corpora, lexicon: Lexicon) -> Dataset | None:
    if not corpora.valid:
        return None
    dataset = in_memory(read_in_order(corpora.valid), lexicon, stats := CorpusStats("valid"))
    log_notes(stats.pair_notes())
    return dataset


def _warn_of_long_pairs(valid: Dataset, train: Dataset, side: str) -> None:
    """Attention's cost grows with the square of the length, so one such pair can stall a validation."""
    usual = train.longest(side, REPORT_SAMPLE)
    lengths = valid.lengths(side, np.arange(len(valid)))
    if long := int((lengths > max(_FAR_BEYOND * usual, _ALWAYS_QUICK)).sum()):
        others = f" So are {long - 1} more." * (long > 1)
        logger.warning(
            f"{valid.place(int(lengths.argmax()))}: with a {side} of length {lengths.max()}, this validation "
            f"pair is far beyond the training pairs, which reach about {usual}.{others} Validation may be "
            "slow or run out of memory; remove such pairs, or see -filter_valid."
        )
