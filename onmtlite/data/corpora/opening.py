"""From a `data:` block to what training needs."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from onmtlite.data.aligned import TextFile
from onmtlite.data.corpora.index import IndexedCorpus
from onmtlite.data.corpora.mixture import LoaderOptions, Mixture
from onmtlite.data.corpora.pipeline import Pipeline
from onmtlite.data.corpora.reader import Encoder, jobs_of
from onmtlite.data.corpora.vocabularies import VocabFileOptions, read_lexicon
from onmtlite.data.features import refuse_target_features
from onmtlite.data.lexicon import Lexicon, Side
from onmtlite.data.prepared import Dataset
from onmtlite.data.shards import SIDES
from onmtlite.data.tokenizer import Tokenizer
from onmtlite.data.transforms.affixes import Prefix, Suffix
from onmtlite.data.transforms.reuse import is_split_already
from onmtlite.data.vocab_sizes import VocabSizeOptions
from onmtlite.errors import UserError
from onmtlite.options import Config
from onmtlite.options.corpora import VALIDATION, read_corpora

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Corpora:
    lexicon: Lexicon
    train: Mixture
    valid: Dataset | None
    texts: list[TextFile]


def read_pipelines(data: str, config: Config, up_to_splitting: bool = False) -> dict[str, Pipeline]:
    """Those of the training corpora come first."""
    corpora = sorted(read_corpora(data).items(), key=lambda named: named[0] == VALIDATION)
    pipelines = {name: Pipeline.read(name, corpus, config, up_to_splitting) for name, corpus in corpora}
    if len({(own.src.features, *own.corpus.src_feats) for own in pipelines.values()}) > 1:
        raise UserError("All corpora must have the same features, in the same order.")
    for pipeline in pipelines.values() if config.given.get("n_src_feats") != 0 else ():
        refuse_target_features(pipeline.texts[1])
    return pipelines


def open_corpora(
    data: str,
    config: Config,
    trained: Lexicon | None = None,
    extends: bool = False,
    is_weighted: bool = True,
    plugins: Sequence[str] = (),
) -> Corpora:
    """Under the vocabulary files, or a `trained` model's vocabularies, which those files may extend."""
    pipelines = read_pipelines(data, config)
    if trained:
        pipelines = _following(pipelines, trained)
    tokenizers = {side: _lasting_tokenizer(pipelines, side) for side in SIDES}
    if trained:
        config.read(VocabFileOptions), config.read(VocabSizeOptions)  # a restarted command repeats them
        lexicon = _retokenized(trained, tokenizers)
        if extends:
            lexicon = lexicon.extended(read_lexicon(config, pipelines.values(), tokenizers))
    else:
        lexicon = read_lexicon(config, pipelines.values(), tokenizers)
    texts = [text for pipeline in pipelines.values() for text in pipeline.texts]
    valid = pipelines.pop(VALIDATION, None)
    train = Mixture(pipelines, lexicon, is_weighted, config.read(LoaderOptions).num_workers, plugins)
    return Corpora(lexicon, train, _read_whole(valid, lexicon) if valid else None, texts)


def _read_whole(pipeline: Pipeline, lexicon: Lexicon) -> Dataset:
    corpus, encoder = IndexedCorpus(pipeline.texts), Encoder({pipeline.name: pipeline}, {})
    jobs = jobs_of(pipeline.name, corpus.in_order(corpus.lines), None)
    return encoder.dataset(((job.corpus, encoder(job)) for job in jobs), lexicon, reports=True)


def _lasting_tokenizer(pipelines: Mapping[str, Pipeline], side: str) -> Tokenizer:
    """For the checkpoint: that of the corpus with the most steps, and of equals the validation set's."""
    lasting: dict[str, Tokenizer] = {
        name: getattr(pipelines[name], side).for_translation()
        for name in sorted(pipelines, key=lambda name: name != VALIDATION)
    }
    fullest = max(lasting.values(), key=lambda own: (len(own.splitters), len(own.steps)))
    steps = list(fullest.steps)
    for kind, flag in ((Prefix, f"-{side}_prefix"), (Suffix, f"-{side}_suffix")):
        texts = {
            name: next((s.text for s in own.steps if isinstance(s, kind)), "")
            for name, own in lasting.items()
        }
        if not (known := sorted({*texts.values()} - {""})):
            continue
        text = known[0]
        if len({*texts.values()}) > 1:  # a forced target tag would overrule the source's
            text = texts.get(VALIDATION, "") if side == "src" else ""
            logger.info(
                "The corpora differ in %s. Unless translate is given it, it adds %s.", flag, text or "none"
            )
        place = next((place for place, step in enumerate(steps) if isinstance(step, kind)), len(steps))
        steps[place : place + 1] = [kind(text, "\n".join(known))]
    return fullest.with_steps(steps)


def _following(pipelines: Mapping[str, Pipeline], trained: Lexicon) -> dict[str, Pipeline]:
    """If the config splits no words, its text is split as the model's was."""
    following = dict(pipelines)
    for column, side in enumerate(SIDES):
        old = trained.src_tokenizer if side == "src" else trained.tgt.tokenizer
        has_splitters = any(getattr(pipeline, side).splitters for pipeline in pipelines.values())
        for name, pipeline in following.items():
            own = getattr(pipeline, side)
            if not isinstance(old, Tokenizer) or old.features != own.features:
                raise UserError("The checkpoint's source has other features than the corpora, or is no text.")
            if own.splitters and old.splitters and own.for_translation().splitters != old.splitters:
                raise UserError(
                    f"The corpus {name} is split into other subwords than the checkpoint's. Give the "
                    "checkpoint's subword models, or leave the transform out to use them."
                )
            missing = [] if has_splitters or is_split_already(pipeline.texts[column], old) else old.splitters
            if missing:
                logger.info("%s gets the checkpoint's subwords.", pipeline.files[column])
            tokenizer = replace(own, lower=own.lower or old.lower).with_steps([*missing, *own.steps])
            following[name] = replace(pipeline, **{side: tokenizer})
    return following


def _retokenized(trained: Lexicon, tokenizers: Mapping[str, Tokenizer]) -> Lexicon:
    """The config's transforms replace the model's, unless its subwords would be lost."""

    def side(name: str) -> Side:
        old, new = getattr(trained, name), tokenizers[name]
        return old if old.tokenizer.splitters and not new.splitters else replace(old, tokenizer=new)

    return Lexicon(side("src"), side("tgt"))
