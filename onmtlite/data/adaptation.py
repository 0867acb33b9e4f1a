"""Fitting a trained model's lexicon to new data, and finding where each new embedding row comes from."""

import logging
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import takewhile

from onmtlite.data.lexicon import Lexicon, Side
from onmtlite.data.transforms.pretrained import TYPED_TAG, PretrainedSubwords
from onmtlite.errors import UserError
from onmtlite.vocab import SPECIALS, PretrainedVocab, Vocab, filler, is_filler

logger = logging.getLogger(__name__)

_MOST_LISTED = 100


def extend_lexicon(trained: Lexicon, tokens: Mapping[str, Sequence[str]]) -> Lexicon:
    """With each side's new tokens at the end, so that every id keeps its meaning."""
    return _adapted(trained, tokens, _extended)


def refit_lexicon(pretrained: Lexicon, seen: Mapping[str, Iterable[str]], trims: bool = False) -> Lexicon:
    """With new languages and the characters of the tokens `seen`, and if it `trims`, no other subwords.

    Its tokenizers change too, so the data is to be encoded with the result's. A second time changes nothing.
    """
    if not pretrained.src.is_text:
        pretrained = _allowing(pretrained, seen["tgt"])
    elif trims and not pretrained.shares_vocab:
        raise UserError("-trim_vocab needs a model with one vocabulary for both sides.")
    return _adapted(pretrained, seen, partial(_refitted, trims=trims))


def row_sources(old: Side, new: Side) -> list[tuple[int, ...]]:
    """For each row of the new embedding, the old rows whose mean it starts from.

    A kept token has its own row. A pretrained model's new token has those of its relatives, if there are any.
    """
    rows = {token: row for row, token in enumerate(old.vocab.tokens)}
    step = new.tokenizer.pretrained
    relatives = (
        _Relatives(rows, step.tags or list(filter(TYPED_TAG.fullmatch, new.vocab.tokens))) if step else None
    )
    return [
        (rows[token],) if token in rows else relatives.of(token) if relatives else ()
        for token in new.vocab.tokens
    ]


def _allowing(whisper: Lexicon, seen: Iterable[str]) -> Lexicon:
    """Whisper suppresses quotes, brackets and more. Those that the transcripts hold are to be written."""
    vocab = whisper.tgt.vocab
    written = set(vocab.encode(seen)) - vocab.reserved
    banned = tuple(index for index in vocab.specials.never_output if index not in written)
    allowing = PretrainedVocab(vocab.tokens, replace(vocab.specials, never_output=banned), vocab.reserved)
    return whisper.with_sides({"tgt": replace(whisper.tgt, vocab=allowing)})


def _adapted(
    lexicon: Lexicon,
    tokens: Mapping[str, Iterable[str]],
    adapt: Callable[[Sequence[Side], Sequence[str]], list[Side]],
) -> Lexicon:
    sides = lexicon.sides
    for names in [list(sides)] if lexicon.shares_vocab else [[name] for name in sides]:
        group = [sides[name] for name in names]
        adapted = adapt(group, [token for name in names for token in tokens.get(name, ())])
        _report(" and ".join(names), group[0].vocab, adapted[0].vocab)
        sides |= zip(names, adapted, strict=True)
    return lexicon.with_sides(sides)


def _extended(sides: Sequence[Side], tokens: Sequence[str]) -> list[Side]:
    vocab = sides[0].vocab
    ids = vocab.encode(tokens)
    new = [t for t, index in zip(tokens, ids, strict=True) if index in vocab.reserved and t not in SPECIALS]
    if sides[0].tokenizer.sentencepiece:  # it makes one token of a run of unknown characters
        known = {character for word in vocab.words for character in word}
        new += [character for token in new if known.isdisjoint(token) for character in token]
    extended = vocab.extended(new)
    return [replace(side, vocab=extended) for side in sides]


def _refitted(sides: Sequence[Side], seen: Sequence[str], trims: bool) -> list[Side]:
    """Sides that share one pretrained vocabulary."""
    vocab, steps = sides[0].vocab, [step for side in sides if (step := side.tokenizer.pretrained)]
    assert isinstance(vocab, PretrainedVocab)
    trims = trims and not steps[0].is_trimmed  # a restarted command must find its vocabulary as it was
    steps = [replace(_with_typed_tags(step, seen), is_trimmed=trims or step.is_trimmed) for step in steps]
    tags = [tag for step in steps for tag in step.tags]
    missing = [token for token in dict.fromkeys([*seen, *tags]) if token not in vocab]
    whole = {own for own in missing if own in tags or any(step.backend.knows(own) for step in steps)}
    new = [part for token in missing for part in ([token] if token in whole else token) if part not in vocab]
    if not new and not trims:
        return list(sides)
    reserved = {token for step in steps for token in step.reserved}
    tokens = vocab.tokens[: len(vocab) - _count_last(vocab.tokens, filter(is_filler, reserved))]
    if trims:
        needed = {*tags, *reserved, *vocab.decode(vocab.specials.never_output)}
        needed.update(*(step.backend.needed_for(set(seen)) for step in steps))
        # CTranslate2 knows a multilingual Whisper by its empty token.
        tokens = [token for token in tokens if len(token) <= 1 or token in needed]
    # Other programs expect Marian's pad to be last, and M2M100's languages to follow all subwords. Two
    # vocabularies share one pad id, though, which must then stay where it is.
    keeps_last = steps[0].backend_name == "sentencepiece" and len(sides) > 1
    place = len(tokens) - (_count_last(tokens, reserved) if keeps_last else 0)
    tokens = [*tokens[:place], *sorted({*new} - reserved), *tokens[place:], *sorted({*new} & reserved)]
    # New tokens take the rows that had none, so that the embedding often keeps its shape.
    fillers = [] if trims else [filler(row) for row in range(len(tokens), len(vocab))]
    refitted = vocab.rearranged([*tokens, *fillers], reserved)
    models = {step.model: step.backend for step in steps}
    fitted = {model: backend.fitted(tokens) for model, backend in models.items()}
    still = tuple(refitted.decode(sorted(refitted.reserved)))
    return [
        Side(side.tokenizer.with_first(replace(step, model=fitted[step.model], reserved=still)), refitted)
        for side, step in zip(sides, steps, strict=True)
    ]


def _with_typed_tags(step: PretrainedSubwords, seen: Iterable[str]) -> PretrainedSubwords:
    if not step.reads_typed_tags:
        return step
    return step.with_languages(sorted(filter(TYPED_TAG.fullmatch, seen)))


def _count_last(tokens: Sequence[str], among: Iterable[str]) -> int:
    return sum(1 for _ in takewhile(set(among).__contains__, reversed(tokens)))


def _report(sides: str, old: Vocab, new: Vocab) -> None:
    before, after = set(old.tokens), set(new.tokens)
    if added := [token for token in new.tokens if token not in before]:
        shown = " ".join(token if token.isprintable() else ascii(token) for token in added[:_MOST_LISTED])
        more = f" and {len(added) - _MOST_LISTED} more" if added[_MOST_LISTED:] else ""
        count = f"{len(added)} token{'s' * (len(added) > 1)}"
        logger.info("Added %s to the %s vocabulary: %s%s", count, sides, shown, more)
    if len(new) < len(old):
        logger.info("Kept %d of the %d tokens of the %s vocabulary.", len(before & after), len(old), sides)


class _Relatives:
    """The old tokens that are most like a new one."""

    def __init__(self, rows: Mapping[str, int], tags: Collection[str]) -> None:
        self._rows, self._tags = rows, tags
        self._by_category: dict[str, list[int]] = defaultdict(list)
        for token, row in rows.items():
            if len(token) == 1:
                self._by_category[unicodedata.category(token)].append(row)

    def of(self, token: str) -> tuple[int, ...]:
        if token in self._tags:  # NLLB's end in their script, as deu_Latn
            script = token[token.rfind("_") :]
            return self._found(tag for tag in self._tags if tag.endswith(script)) or self._found(self._tags)
        if len(token) > 1:
            return ()
        parts = unicodedata.normalize("NFKD", token)
        # Ö starts between ö and O, ² from 2, and { among the other opening brackets.
        return self._found([token.swapcase(), *parts]) or tuple(
            self._by_category[unicodedata.category(token)]
        )

    def _found(self, tokens: Iterable[str]) -> tuple[int, ...]:
        return tuple(self._rows[token] for token in tokens if token in self._rows)
