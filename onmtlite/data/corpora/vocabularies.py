"""Which tokens get an id: those that are counted in the corpora, listed in files, or known to a model."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import chain

from pydantic import Field

from onmtlite.data.adaptation import extend_lexicon, refit_lexicon
from onmtlite.data.aligned import TextFile, TextOptions
from onmtlite.data.corpora.reader import ThreadOptions, counted, read_in_order
from onmtlite.data.corpora.sources import Corpora
from onmtlite.data.corpora.tokenizers import lasting_tokenizer, with_new_tokenizers, with_trained_tokenizers
from onmtlite.data.features import count_fields
from onmtlite.data.lexicon import Lexicon, Side
from onmtlite.data.media import source_of
from onmtlite.data.pretrained_tokenizers.reading import load_lexicon
from onmtlite.data.shards import SIDES
from onmtlite.data.transforms.pretrained import AdaptOptions
from onmtlite.data.word_lists import read_word_list
from onmtlite.errors import UserError
from onmtlite.io.checkpoint_names import find_checkpoint
from onmtlite.io.files import is_stream
from onmtlite.io.hub import is_pretrained
from onmtlite.io.storage import is_file
from onmtlite.options import Config, Options
from onmtlite.options.config_file import read_mapping
from onmtlite.vocab import Vocab, pruned_vocab

Counts = Mapping[str, Counter[str]]  # of each side's tokens in the training data


class GivenVocabOptions(Options):
    """Vocabulary."""

    src_vocab: str | None = Field(
        None,
        description="Source tokens, one a line, best first, as build_vocab writes them. Or a checkpoint, its "
        "prefix, a `.vocab.pt` file or a pretrained model, which settles the tokens of both sides.",
    )
    tgt_vocab: str | None = Field(None, description="Target tokens, one a line, best first.")


class VocabFileOptions(GivenVocabOptions):
    """Vocabulary."""

    share_vocab: bool = Field(False, description="One vocabulary for both sides, set by the src options.")
    src_feats_vocab: str = Field(
        "{}",
        description="With a `data:` block: each feature's file, as a mapping; by default SRC_VOCAB_feat0, …",
    )

    def path(self, side: str) -> str:
        name = "src_vocab" if self.share_vocab else f"{side}_vocab"
        if not (path := getattr(self, name)):
            raise UserError(
                f"A `data:` block needs -{name}{'' if name == 'src_vocab' else ', or -share_vocab'}."
            )
        return path

    def feature_paths(self, corpora: Corpora) -> list[str]:
        named, first = read_mapping("src_feats_vocab", self.src_feats_vocab), corpora.train[0]
        names = list(first.corpus.src_feats) or [""] * first.src.features
        return [str(named.get(name, f"{self.path('src')}_feat{number}")) for number, name in enumerate(names)]


class VocabSizeOptions(Options):
    """Vocabulary."""

    src_vocab_size: int = Field(
        50000, gt=0, description="Largest source vocabulary, besides the special tokens."
    )
    tgt_vocab_size: int = Field(
        50000, gt=0, description="Largest target vocabulary, besides the special tokens."
    )
    src_words_min_frequency: int = Field(0, ge=0, description="Leave out rarer source tokens.")
    tgt_words_min_frequency: int = Field(0, ge=0, description="Leave out rarer target tokens.")
    vocab_size_multiple: int = Field(
        1, gt=0, le=1024, description="Fill vocabularies up to a multiple of this."
    )

    def kept(self, side: str, ranked: Sequence[str], counts: Counter[str] | None) -> list[str]:
        """Without counts, the rare tokens have been left out already."""
        floor = getattr(self, f"{side}_words_min_frequency")
        if not (frequent := [word for word in ranked if counts is None or counts[word] >= floor]):
            raise UserError(f"No token is as frequent as -{side}_words_min_frequency {floor}.")
        return Vocab(frequent).words[: getattr(self, f"{side}_vocab_size")]


def stored_lexicon(config: Config) -> Lexicon | None:
    """The one that -src_vocab names, unless that is a list of tokens."""
    given = config.values()
    src, tgt = given.get("src_vocab"), given.get("tgt_vocab")
    if src and is_pretrained(src) and config.read(GivenVocabOptions).tgt_vocab in (None, src):
        return load_lexicon(src).located(config)
    paths = [name if is_stream(name) else find_checkpoint(name) for name in dict.fromkeys([src, tgt]) if name]
    if not (stored := next((path for path in paths if path.endswith(".pt")), None)):
        return None
    if config.read(GivenVocabOptions).tgt_vocab not in (None, src):
        raise UserError(f"{stored} settles both sides; give it as -src_vocab and leave out -tgt_vocab.")
    return Lexicon.load(stored).located(config)


def by_frequency(counts: Counter[str], unseen: Sequence[str] = ()) -> list[str]:
    return sorted({*counts, *unseen}, key=lambda word: (-counts[word], word))


def field_counts(counts: Counts, features: int, is_shared: bool) -> tuple[Counts, list[Counter[str]]]:
    """Those that rank each vocabulary of words, and those of each feature's values."""
    words, *values = count_fields(counts["src"], features)
    return {"src": words + counts["tgt"]} if is_shared else {"src": words, "tgt": counts["tgt"]}, values


class LexiconBuilder:
    """For a new model. It reads any lists of tokens at once, so that a mistake in them costs no time."""

    def __init__(self, corpora: Corpora, config: Config) -> None:
        self._untokenized, self._config = corpora, config
        self._files, self._sizes = files, sizes = config.read(VocabFileOptions), config.read(VocabSizeOptions)
        is_text = not source_of(config)
        if not is_text and (files.share_vocab or files.src_vocab):
            raise UserError("-share_vocab and -src_vocab need a text source.")
        sides = ["src"] if files.share_vocab else SIDES if is_text else ["tgt"]
        self._is_listed = corpora.is_block and bool(files.src_vocab or files.tgt_vocab)
        if self._is_listed:  # by build_vocab, whose counts stand for the corpora's
            floors = {side: getattr(sizes, f"{side}_words_min_frequency") for side in sides}
            self._lists = {side: _listed(files.path(side), floor) for side, floor in floors.items()}
            return
        if files.share_vocab:
            self._refuse_target_options()
        paths, encoding = {"src": files.src_vocab, "tgt": files.tgt_vocab}, corpora.texts[0].options.encoding
        self._lists = {s: read_word_list(path, encoding=encoding) for s in sides if (path := paths[s])}

    @cached_property
    def corpora(self) -> Corpora:
        """With their tokenizers, for which subwords may have to be learnt."""
        return with_new_tokenizers(self._untokenized, self._config, self._files.share_vocab)

    def build(self, count: Callable[[], Counts]) -> Lexicon:
        """`count` is called only if the lists do not suffice."""
        corpora, is_shared, counts = self.corpora, self._files.share_vocab, None
        media = corpora.train[0].media
        src, tgt = (lasting_tokenizer(corpora, side) for side in SIDES)
        if self._is_listed:
            features = [_listed(path, 0) for path in self._files.feature_paths(corpora)]
        else:
            counts, values = field_counts(count(), src.features, is_shared)
            features = list(map(by_frequency, values))

        def vocab(side: str, subwords: list[str]) -> Vocab:
            own = counts[side] if counts else None
            # A subword that the training text happens not to use may still come up in new text.
            kept = self._sizes.kept(
                side, self._lists.get(side) or by_frequency(own or Counter(), subwords), own
            )
            words = [*kept, *added_tokens(corpora, SIDES if is_shared else [side])]
            return pruned_vocab(words, len(words), self._sizes.vocab_size_multiple)

        target = vocab("src", src.subwords() + tgt.subwords()) if is_shared else vocab("tgt", tgt.subwords())
        if media:
            return Lexicon(media, Side(tgt, target))
        source = target if is_shared else vocab("src", src.subwords())
        return Lexicon(Side(src, source, tuple(map(Vocab, features))), Side(tgt, target))

    def _refuse_target_options(self) -> None:
        values = self._files.model_dump() | self._sizes.model_dump()
        for name in ("vocab", "vocab_size", "words_min_frequency"):
            if f"tgt_{name}" in self._config.given and values[f"src_{name}"] != values[f"tgt_{name}"]:
                raise UserError(f"With -share_vocab, -src_{name} serves both sides; leave out -tgt_{name}.")


def added_tokens(corpora: Corpora, sides: Sequence[str]) -> list[str]:
    tokenizers = (getattr(pipeline, side) for pipeline in corpora for side in sides)
    return list(dict.fromkeys(token for tokenizer in tokenizers for token in tokenizer.added_tokens()))


def adapted(
    corpora: Corpora, config: Config, trained: Lexicon, extends: bool = False, plugins: Sequence[str] = ()
) -> tuple[Corpora, Lexicon]:
    """The corpora as a trained model reads them, and its lexicon with their tags and what else it lacks.

    New words are added only if the data `extends` the vocabulary.
    """
    tokenized = with_trained_tokenizers(corpora, config, trained)
    lexicon, threads = _retokenized(trained, tokenized), config.read(ThreadOptions).num_threads

    def count() -> Counts:
        return counted(read_in_order(tokenized.train, threads, plugins)).token_counts()

    tags = {side: added_tokens(tokenized, [side]) for side in lexicon.sides}
    if not lexicon.is_pretrained:
        words = new_words(lexicon, config, count, corpora.is_block) if extends else {}
        return tokenized, extend_lexicon(
            lexicon, {side: [*words.get(side, ()), *tags[side]] for side in tags}
        )
    if any(is_stream(text.path) for text in corpora.texts):
        raise UserError("Text for a pretrained model is read twice, so it must be in files and not pipes.")
    options = config.read(AdaptOptions)
    if lexicon.src.is_text:
        seen = {side: {*counts} for side, counts in count().items()}
    else:  # without reading the recordings
        transcripts = (own.tgt.encode(line) for own in tokenized.train for line in own.lines(1))
        seen = {"tgt": set(chain.from_iterable(transcripts))}
    seen["tgt"] |= _rewritten_characters(corpora, trained.tgt)
    for path in options.trim_vocab_text if options.trim_vocab else ():
        seen["tgt"] |= _known_subwords(config.read(TextOptions).file(path), trained)
    fitted = refit_lexicon(trained, seen, options.trim_vocab)
    tokenized = with_trained_tokenizers(corpora, config, fitted)
    return tokenized, _retokenized(fitted, tokenized)


def new_words(
    trained: Lexicon, config: Config, count: Callable[[], Counts], is_block: bool
) -> dict[str, list[str]]:
    """What -update_vocab may add: each side's tokens in the data, commonest first."""
    files, sizes = config.read(VocabFileOptions), config.read(VocabSizeOptions)
    if is_block and (files.src_vocab or files.tgt_vocab):
        floors = {side: getattr(sizes, f"{side}_words_min_frequency") for side in trained.sides}
        return {side: sizes.kept(side, _listed(files.path(side), floors[side]), None) for side in floors}
    counts, _ = field_counts(count(), trained.src.tokenizer.features, False)
    return {side: sizes.kept(side, by_frequency(counts[side]), counts[side]) for side in trained.sides}


def _rewritten_characters(corpora: Corpora, target: Side) -> set[str]:
    """Those of the training targets that normalisation hides from the tokens."""
    assert target.tokenizer.pretrained
    lines = (line for pipeline in corpora.train for line in pipeline.sides[1].lines() if not line.isascii())
    return target.tokenizer.pretrained.backend.rewritten(set(chain.from_iterable(lines)))


def _known_subwords(text: TextFile, pretrained: Lexicon) -> set[str]:
    steps = (side.tokenizer.pretrained for side in pretrained.sides.values())
    backends = {step.backend for step in steps if step}
    subwords = {token for line in text.lines() for backend in backends for token in backend.split(line)}
    return {token for token in subwords if token in pretrained.tgt.vocab}


def _retokenized(trained: Lexicon, corpora: Corpora) -> Lexicon:
    """The corpora's transforms replace the model's, unless its subwords would be lost."""
    sides = trained.sides
    for name, old in trained.sides.items():
        new = lasting_tokenizer(corpora, name)
        if new.splitters or not old.tokenizer.splitters:
            sides[name] = replace(old, tokenizer=new)
    return trained.with_sides(sides)


def _listed(path: str, floor: int) -> list[str]:
    if not (is_file(path) or is_stream(path)):
        raise UserError(f"There is no vocabulary {path}; run onmt_build_vocab with the same -config first.")
    return read_word_list(path, floor)
