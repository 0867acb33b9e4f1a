"""A trained model's transforms beside those that a command gives, so that each is applied once."""

import logging
from dataclasses import replace
from itertools import islice, takewhile

from pydantic import Field

from onmtlite.data.aligned import TextFile
from onmtlite.data.lexicon import Lexicon
from onmtlite.data.media import refuse_other_data_type
from onmtlite.data.tokenizer import Tokenizer
from onmtlite.data.transforms.affixes import Affix
from onmtlite.data.transforms.base import Transform
from onmtlite.data.transforms.chain import TransformOptions
from onmtlite.errors import UserError
from onmtlite.io.files import is_stream
from onmtlite.io.storage import is_file
from onmtlite.options import Config, Options
from onmtlite.registry import transforms

logger = logging.getLogger(__name__)

_LINES_LOOKED_AT = 100
_MARKED_SHARE = 0.2  # raw text may hold a mark by chance


class GivenTransformOptions(TransformOptions):
    """Transforms. A checkpoint holds its own, so these are for models that lack them."""

    tokenized: bool | None = Field(
        None,
        description="The input is already split into the model's subwords, and the output stays so. "
        "By default, the marks in a file's first lines tell.",
    )
    src_feats_defaults: str = Field("", description="The features of a word that has none.")


def is_split_already(text: TextFile, tokenizer: Tokenizer) -> bool:
    if is_stream(text.path) or not tokenizer.splitters:
        return False
    lines = [line for line in islice(text.lines(), _LINES_LOOKED_AT) if line.strip()]
    marked = sum(any(step.has_split(line) for step in tokenizer.splitters) for line in lines)
    return marked > _MARKED_SHARE * len(lines)


def for_translating(lexicon: Lexicon, config: Config, source: TextFile | None) -> Lexicon:
    """`source` is the file to be translated, if there is one."""
    if source:
        refuse_other_data_type(source, lexicon.data_type)
    if lexicon.is_pretrained:
        if lexicon.src.is_text:  # Whisper detects its language
            lexicon.require_languages()
        return lexicon
    options, sides = config.read(GivenTransformOptions), lexicon.sides
    tokenizers = {name: _merged(side.tokenizer, name, options, config) for name, side in sides.items()}
    is_split = options.tokenized
    if (
        is_split is None
        and source
        and "src" in sides
        and (is_split := is_split_already(source, tokenizers["src"]))
    ):
        logger.info(
            "%s is already split into subwords, so the output stays split too; see -tokenized.", source
        )
    if is_split:
        tokenizers = {name: _after_splitting(own) for name, own in tokenizers.items()}
    return lexicon.with_sides(
        {name: replace(side, tokenizer=tokenizers[name]) for name, side in sides.items()}
    )


def _after_splitting(tokenizer: Tokenizer) -> Tokenizer:
    """What is left to do to text that is split already."""
    steps = list(takewhile(lambda step: not step.splits_words, reversed(tokenizer.steps)))
    return replace(tokenizer, lower=False).with_steps(reversed(steps))


def _merged(tokenizer: Tokenizer, side: str, options: GivenTransformOptions, config: Config) -> Tokenizer:
    held = {step.name: step for step in tokenizer.steps}
    names = options.transforms if held.keys() <= {*options.transforms} else [*held, *options.transforms]
    steps: list[Transform | None] = []
    for name in dict.fromkeys(names):
        choice = transforms.choose(name, config)
        if isinstance(stored := held.get(name), Affix) and f"{side}_{name}" in config.given:
            given = stored.build(choice.options, side)
            steps.append(replace(stored, text=given.text if given else ""))
        elif name in held:
            _check_same_model(held[name], choice.options, side)
            steps.append(held[name])
        elif choice.component.splits_words and tokenizer.splitters:
            raise UserError(
                f"The checkpoint splits with {tokenizer.splitters[0].name}; leave out -transforms {name}."
            )
        else:
            steps.append(choice.component.build(choice.options, side))
    if tokenizer.features and options.src_feats_defaults:
        tokenizer = replace(tokenizer, feature_defaults=options.src_feats_defaults)
    return tokenizer.with_steps(steps).for_translation()


def _check_same_model(held: Transform, options: Options, side: str) -> None:
    path = getattr(options, f"{side}_subword_model", None)
    if path and is_file(path):  # an old script may name a file that did not travel with the checkpoint
        given = type(held).build(options, side)
        if given and given.for_translation() != held:
            logger.warning(f"The {side} {held.name} options differ from the checkpoint's, which are used.")
