"""Deciding how corpora are tokenised: as the options say, or as a trained model's text was."""

import logging
from dataclasses import replace
from itertools import chain
from typing import Any, Literal

from pydantic import Field

from onmtlite.data.corpora.pipeline import Pipeline
from onmtlite.data.corpora.sources import Corpora
from onmtlite.data.corpora.subword_learning import clean_lines
from onmtlite.data.features import SEPARATOR, first_words, refuse_target_features
from onmtlite.data.lexicon import Lexicon, Side
from onmtlite.data.media import refuse_other_data_type, source_of
from onmtlite.data.shards import SIDES
from onmtlite.data.subword import SubwordLearningOptions, learn_subword_model, read_subword_model
from onmtlite.data.tokenizer import Tokenizer
from onmtlite.data.transforms.affixes import Prefix, Suffix
from onmtlite.data.transforms.chain import build_steps
from onmtlite.data.transforms.pretrained import PromptOptions
from onmtlite.data.transforms.reuse import is_split_already
from onmtlite.data.transforms.sentencepiece import SentencePiece
from onmtlite.data.transforms.subword_options import SubwordModelOptions
from onmtlite.errors import UserError
from onmtlite.options import Config, Options
from onmtlite.registry import transforms

logger = logging.getLogger(__name__)

_OTHER_AFFIXES = ("tgt_prefix", "src_suffix", "tgt_suffix")


class WordOptions(Options):
    """Tokenisation."""

    lower: bool = Field(False, description="Lower-case all text, when translating too.")
    n_src_feats: int | None = Field(
        None,
        ge=0,
        description=f"Features on each source word{SEPARATOR}f1{SEPARATOR}f2. By default, as many as the "
        "first word of -train_src has, and none in a `data:` block.",
    )
    src_feats_defaults: str = Field(
        "", description=f"The features of a word that has none, as f1{SEPARATOR}f2."
    )


class SubwordKindOptions(Options):
    """Tokenisation."""

    subword: Literal["none", "bpe", "unigram", "char"] = Field(
        "none",
        description="Learn a SentencePiece model, a joint one with -share_vocab; none splits at spaces.",
    )


def with_new_tokenizers(corpora: Corpora, config: Config, is_joint: bool) -> Corpora:
    """`is_joint` if both sides share a vocabulary, and so a subword model."""
    media = source_of(config)
    _refuse_languages(corpora)
    corpora = split_into_words(corpora.map(lambda own: replace(own, media=media)), config)
    return _checked(with_transforms(_with_subword_models(corpora, config, is_joint), config))


def with_trained_tokenizers(corpora: Corpora, config: Config, trained: Lexicon) -> Corpora:
    if trained.is_pretrained:
        prompts = _prompts(corpora, config)
        return _checked(
            corpora.map(lambda own: _as_pretrained(own, config, trained.prompted(**prompts[own])))
        )
    _refuse_languages(corpora)
    media = None if isinstance(trained.src, Side) else trained.src
    old: dict[str, Any] = {name: side.tokenizer for name, side in trained.sides.items()}
    corpora = corpora.map(lambda own: replace(own, media=media))
    if not corpora.is_block and not corpora.train[0].transform_names:
        return _checked(corpora.map(lambda own: replace(own, **old)))
    corpora = with_transforms(split_into_words(corpora, config), config)
    for side, tokenizer in old.items():
        corpora = _following(corpora, side, tokenizer)
    return _checked(corpora)


def split_into_words(corpora: Corpora, config: Config) -> Corpora:
    """With tokenizers that have no subwords or transforms yet."""
    options, first = config.read(WordOptions), corpora.train[0]
    if len({tuple(own.corpus.src_feats) for own in corpora}) > 1:
        raise UserError("All corpora must have the same features, in the same order.")
    if first.media and (options.n_src_feats or first.corpus.src_feats):
        raise UserError("-n_src_feats and src_feats need a text source.")
    features = len(first.corpus.src_feats) or options.n_src_feats or 0
    if options.n_src_feats != 0 and not first.media:
        for pipeline in corpora:
            refuse_target_features(pipeline.sides[1])
        if not (features or corpora.is_block):
            features = _features_of_first_word(first)
    defaults = options.src_feats_defaults
    if defaults and len(list(filter(None, defaults.split(SEPARATOR)))) != features:
        raise UserError(f"-src_feats_defaults must hold -n_src_feats values, joined by {SEPARATOR}.")
    src = Tokenizer(options.lower, features=features, feature_defaults=defaults)
    return corpora.map(lambda own: replace(own, src=src, tgt=Tokenizer(options.lower)))


def with_transforms(corpora: Corpora, config: Config) -> Corpora:
    def transformed(own: Pipeline) -> Pipeline:
        steps = build_steps(own.transform_names, config, own.corpus.model_dump(exclude_none=True))
        src, tgt = own.src.with_steps([*own.src.steps, *steps["src"]]), own.tgt
        return replace(own, src=src, tgt=tgt.with_steps([*tgt.steps, *steps["tgt"]]))

    return corpora.map(transformed)


def lasting_tokenizer(corpora: Corpora, side: str) -> Tokenizer:
    """For the checkpoint: that of the corpus with the most steps, and of equals the validation set's."""
    pipelines = [*corpora.valid, *corpora.train]
    lasting: list[Tokenizer] = [getattr(own, side).for_translation() for own in pipelines]
    if step := lasting[0].pretrained:
        if len(corpora.valid) == 1:
            return lasting[0]
        others = [own.pretrained for own in lasting if own.pretrained]  # what differs, translate must be told
        prefix = step.prefix if all(own.prefix == step.prefix for own in others) else ""
        language = step.language if all(own.language == step.language for own in others) else ""
        return lasting[0].with_first(replace(step, prefix=prefix, language=language))
    fullest = max(lasting, key=lambda own: (len(own.splitters), len(own.steps)))
    steps = list(fullest.steps)
    for kind, flag in ((Prefix, f"-{side}_prefix"), (Suffix, f"-{side}_suffix")):
        affixes = [next((step for step in own.steps if isinstance(step, kind)), kind("")) for own in lasting]
        if not (known := sorted({affix.text for affix in affixes} - {""})) or affixes[0].known:
            continue  # none has one, or it is a trained model's already
        text = known[0]
        if len({affix.text for affix in affixes}) > 1:  # a forced target tag would overrule the source's
            text = affixes[0].text if len(corpora.valid) == 1 and side == "src" else ""
            logger.info(
                "The corpora differ in %s. Unless translate is given it, it adds %s.", flag, text or "none"
            )
        place = next((place for place, step in enumerate(steps) if isinstance(step, kind)), len(steps))
        steps[place : place + 1] = [kind(text, "\n".join(known))]
    return fullest.with_steps(steps)


def _features_of_first_word(pipeline: Pipeline) -> int:
    words = first_words(pipeline.sides[0])
    if words and all("|" in word.strip("|") for word in words):
        logger.warning(
            f"{words[0]} is read as one word; features are joined by {SEPARATOR} (U+FFE8), not by |."
        )
    return words[0].strip(SEPARATOR).count(SEPARATOR) if words else 0


def _with_subword_models(corpora: Corpora, config: Config, is_joint: bool) -> Corpora:
    """Those that -subword learns, or that come with raw files. A `data:` block's go to its transforms."""
    algorithm = config.read(SubwordKindOptions).subword
    names = {name for own in corpora for name in own.transform_names}
    splitter = next((name for name in sorted(names) if transforms.get(name).splits_words), None)
    if splitter and algorithm != "none":
        raise UserError(f"Give either -subword, to learn a model, or the transform {splitter}.")
    paths: dict[str, str | None] = dict.fromkeys(SIDES)
    if not (splitter or corpora.is_block):
        given = config.read(SubwordModelOptions)
        paths = {"src": given.src_subword_model, "tgt": given.tgt_subword_model}
    if corpora.train[0].media and paths.pop("src"):
        raise UserError("-src_subword_model needs a text source.")
    if is_joint and not all(paths.values()):
        paths = dict.fromkeys(paths, next(filter(None, paths.values()), None))
    models = {side: read_subword_model(path) for side, path in paths.items() if path}
    if algorithm != "none":
        if not (unsplit := [side for side in paths if side not in models]):
            raise UserError("Give either -subword, to learn a model, or the subword models to apply.")
        learning = config.read(SubwordLearningOptions)
        for sides in [unsplit] if is_joint else [[side] for side in unsplit]:
            model = learn_subword_model(clean_lines(corpora, sides), algorithm, learning)
            models |= dict.fromkeys(sides, model)

    def split(own: Pipeline) -> Pipeline:
        return replace(own, **{s: getattr(own, s).with_steps([SentencePiece(m)]) for s, m in models.items()})

    return corpora.map(split)


def _prompts(corpora: Corpora, config: Config) -> dict[Pipeline, dict[str, Any]]:
    """Each corpus's src_prefix, src_lang and tgt_lang, or None for the model's.

    Once a corpus names one, the others take the command's: the model's changes when the run is saved.
    """
    prompts: dict[Pipeline, dict[str, Any]] = {pipeline: {} for pipeline in corpora}
    for name, default in config.read(PromptOptions).model_dump().items():
        values = {pipeline: getattr(pipeline.corpus, name) for pipeline in corpora}
        is_named = any(value is not None for value in values.values())
        for pipeline, value in values.items():
            if is_named and value is None and (value := default) is None:
                raise UserError(f"The corpus {pipeline.name} lacks {name}, which others have; give -{name}.")
            prompts[pipeline][name] = value
    return prompts


def _as_pretrained(pipeline: Pipeline, config: Config, lexicon: Lexicon) -> Pipeline:
    """Transforms may only filter."""
    own = pipeline.corpus.model_dump(exclude_none=True)
    lexicon.require_languages()
    steps = build_steps([name for name in pipeline.transform_names if name != "prefix"], config, own)
    changing = [step.name for step in filter(None, chain(*steps.values())) if not step.keeps_positions]
    changing += [name for name in _OTHER_AFFIXES if own.get(name, config.values().get(name))]
    if changing or pipeline.corpus.src_feats:
        raise UserError(
            f"A pretrained model tokenises its text itself, so leave {(changing or ['src_feats'])[0]} out of "
            f"the corpus {pipeline.name}. It takes filtertoolong, src_prefix, src_lang and tgt_lang."
        )
    tokenizers: dict[str, Any] = {
        name: side.tokenizer.with_steps([*side.tokenizer.steps, *steps[name]])
        for name, side in lexicon.sides.items()
    }
    return replace(pipeline, **tokenizers, media=None if isinstance(lexicon.src, Side) else lexicon.src)


def _refuse_languages(corpora: Corpora) -> None:
    if own := next((own for own in corpora if own.corpus.src_lang or own.corpus.tgt_lang), None):
        raise UserError(
            f"The corpus {own.name} names a language, which only a pretrained model has tags for. Give a "
            "tag of your own with src_prefix and the transform prefix."
        )


def _following(corpora: Corpora, side: str, old: Tokenizer) -> Corpora:
    """If the config splits no words, its text is split as the model's was."""
    has_splitters = any(getattr(pipeline, side).splitters for pipeline in corpora)

    def follow(pipeline: Pipeline) -> Pipeline:
        own, text = getattr(pipeline, side), pipeline.sides[SIDES.index(side)]
        if old.features != own.features:
            raise UserError("The checkpoint's source has other features than the corpora.")
        if own.splitters and old.splitters and own.for_translation().splitters != old.splitters:
            raise UserError(
                f"The corpus {pipeline.name} is split into other subwords than the checkpoint's. Give the "
                "checkpoint's subword models, or leave the transform out to use them."
            )
        missing = [] if has_splitters or is_split_already(text, old) else old.splitters
        if missing:
            logger.info("%s gets the checkpoint's subwords.", text)
        tokenizer = replace(own, lower=own.lower or old.lower).with_steps([*missing, *own.steps])
        return replace(pipeline, **{side: tokenizer})

    return corpora.map(follow)


def _checked(corpora: Corpora) -> Corpora:
    for own in corpora:
        refuse_other_data_type(own.sides[0], own.media.data_type if own.media else "text")
        if own.media and own.pair_transform_names:
            raise UserError(f"The transform {own.pair_transform_names[0]} needs a text source.")
    first = corpora.train[0]
    if first.corpus.path_align and not corpora.is_block and (first.media or not first.has_links):
        raise UserError(
            "-train_align links tokens as they are written, so it needs text without subword models."
        )
    return corpora
