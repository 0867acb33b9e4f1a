"""Filters for noisy parallel text. Each learns what is usual from the corpus itself."""

import logging
import math
import unicodedata
from collections import Counter
from collections.abc import Iterable
from functools import cache
from itertools import chain
from statistics import median
from typing import Any

import numpy as np
import regex
from pydantic import Field
from xxhash import xxh3_64_intdigest

from onmtlite.data.transforms.base import PairCheck, PairContext, PairFilter
from onmtlite.data.word_association import WordAssociation
from onmtlite.documents.spans import blanked, find_spans, numbers, placeholders
from onmtlite.errors import require_extra
from onmtlite.registry import transforms

logger = logging.getLogger(__name__)

SHARED_SOURCE = "a source of the validation or test set"

_NOT_WORD = regex.compile(r"[^\p{L}\p{M}\p{N}]+")
_LETTER = regex.compile(r"\p{L}")
_LENGTH_SLACK = 10  # characters added to each side, as short texts vary more
_SHORT_COPY = 12  # letters; names and words such as "OK" are often right as they are
_LONGEST_SPELLED_NUMBER = 2  # digits: "2 dogs" may become "zwei Hunde"
_LANGUAGE_SAMPLE, _LANGUAGE_BYTES, _LANGUAGE_ODDS = 1000, 20, 30


def _plain(text: str) -> str:
    return _NOT_WORD.sub("", unicodedata.normalize("NFC", text)).casefold() or text.strip()


def text_hash(text: str) -> int:
    """The same for texts that differ only in case, spaces and punctuation."""
    return xxh3_64_intdigest(_plain(text).encode())


class _Hashes:
    """A set that takes about 8 bytes for each, where Python's would take 70."""

    def __init__(self) -> None:
        self._sorted = np.zeros(0, np.uint64)
        self._recent: set[int] = set()

    def __contains__(self, value: int) -> bool:
        place = int(self._sorted.searchsorted(np.uint64(value)))
        return value in self._recent or (place < len(self._sorted) and int(self._sorted[place]) == value)

    def add(self, value: int) -> None:
        self._recent.add(value)
        if len(self._recent) > 1024 + len(self._sorted) // 32:
            self._sorted = np.concatenate([self._sorted, np.fromiter(self._recent, np.uint64)])
            self._sorted.sort(kind="stable")  # which finds the part that is sorted already
            self._recent.clear()


@transforms.register("filteroverlap")
class FilterOverlap(PairFilter):
    class Options(PairFilter.Options):
        """Transforms: cleaning."""

        test_src: list[str] = Field([], description="filteroverlap drops pairs with a source in these files.")

    @classmethod
    def check(cls, options: Options, context: PairContext) -> PairCheck:
        held_out = set(
            map(text_hash, chain(context.validation_sources(), *map(context.sources_in, options.test_src)))
        )
        return lambda src, tgt: SHARED_SOURCE if held_out and text_hash(src) in held_out else None


@transforms.register("filterduplicates")
class FilterDuplicates(PairFilter):
    @classmethod
    def check(cls, options: Any, context: PairContext) -> PairCheck:
        seen = _Hashes()

        def check(src: str, tgt: str) -> str | None:
            if (pair := xxh3_64_intdigest(f"{src.split()}{tgt.split()}".encode())) in seen:
                return "an earlier duplicate"
            seen.add(pair)
            return None

        return check


@transforms.register("filtercopies")
class FilterCopies(PairFilter):
    @classmethod
    def check(cls, options: Any, context: PairContext) -> PairCheck:
        def check(src: str, tgt: str) -> str | None:
            is_copy = _plain(src) == _plain(tgt) and len(_LETTER.findall(_prose(src))) > _SHORT_COPY
            return "a target that copies the source" if is_copy else None

        return check


@transforms.register("filterratio")
class FilterRatio(PairFilter):
    class Options(PairFilter.Options):
        """Transforms: cleaning."""

        filter_length_ratio: float = Field(
            1.8, gt=1, description="filterratio drops a target so many times longer or shorter than is usual."
        )

    @classmethod
    def check(cls, options: Options, context: PairContext) -> PairCheck:
        usual = median([len(tgt.strip()) / len(src.strip()) for src, tgt in context.sample()] or [1])
        scale = math.sqrt(usual)  # to one unit, whatever the scripts

        def check(src: str, tgt: str) -> str | None:
            shorter, longer = sorted([len(src.strip()) * scale, len(tgt.strip()) / scale])
            is_unusual = longer + _LENGTH_SLACK > options.filter_length_ratio * (shorter + _LENGTH_SLACK)
            return "an unusual length ratio" if is_unusual else None

        return check


@transforms.register("filterplaceholders")
class FilterPlaceholders(PairFilter):
    @classmethod
    def check(cls, options: Any, context: PairContext) -> PairCheck:
        return lambda src, tgt: (
            "other placeholders or tags" if placeholders(src) != placeholders(tgt) else None
        )


@transforms.register("filternumbers")
class FilterNumbers(PairFilter):
    @classmethod
    def check(cls, options: Any, context: PairContext) -> PairCheck:
        def check(src: str, tgt: str) -> str | None:
            own, theirs = set(numbers(src)), set(numbers(tgt))
            is_lost = any(len(number) > _LONGEST_SPELLED_NUMBER for number in own ^ theirs)
            return "other numbers" if is_lost or (own - theirs and theirs - own) else None

        return check


@transforms.register("filterlanguage")
class FilterLanguage(PairFilter):
    @classmethod
    def check(cls, options: Any, context: PairContext) -> PairCheck:
        require_extra("py3langid", "clean")
        sample = context.sample()[:: len(context.sample()) // _LANGUAGE_SAMPLE + 1]
        src_language, tgt_language = (_usual_language(pair[side] for pair in sample) for side in (0, 1))
        names = [language or "no one language" for language in (src_language, tgt_language)]
        logger.info("filterlanguage: most sources are in %s, and most targets in %s.", *names)

        def check(src: str, tgt: str) -> str | None:
            if _is_not_in(src_language, src):
                return "a source in another language"
            return "a target in another language" if _is_not_in(tgt_language, tgt) else None

        return check


@cache
def _identifier() -> Any:
    from py3langid.langid import MODEL_FILE, LanguageIdentifier

    return LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)


def _prose(text: str) -> str:
    return blanked(text, find_spans(text), " ")


def _usual_language(texts: Iterable[str]) -> str | None:
    """None for a side that mixes languages, or is in one that the identifier cannot tell."""
    long = (prose for prose in map(_prose, texts) if len(prose.strip().encode()) >= _LANGUAGE_BYTES)
    counts = Counter(_identifier().classify(text)[0] for text in long)
    return next((name for name, count in counts.most_common(1) if 2 * count > counts.total()), None)


def _is_not_in(language: str | None, text: str) -> bool:
    if not language or len((prose := _prose(text)).strip().encode()) < _LANGUAGE_BYTES:
        return False
    likeliest, probability = _identifier().classify(prose)
    return likeliest != language and probability > _LANGUAGE_ODDS * dict(_identifier().rank(prose))[language]


@transforms.register("filtermisaligned")
class FilterMisaligned(PairFilter):
    class Options(PairFilter.Options):
        """Transforms: cleaning."""

        filter_misaligned_odds: float = Field(
            20,
            ge=1,
            description="filtermisaligned drops a pair whose words make it so many times likelier to be two "
            "unrelated lines than a pair.",
        )

    @classmethod
    def check(cls, options: Options, context: PairContext) -> PairCheck:
        association, least = WordAssociation(context.sample()), -math.log(options.filter_misaligned_odds)
        return lambda src, tgt: "unrelated sides" if association.log_odds(src, tgt) < least else None


@transforms.register("filterall")
class FilterAll(PairFilter):
    class Options(FilterOverlap.Options, FilterRatio.Options, FilterMisaligned.Options):
        """Transforms: cleaning."""

    @classmethod
    def check(cls, options: Options, context: PairContext) -> PairCheck:
        filters: list[type[PairFilter]] = [
            FilterOverlap,
            FilterDuplicates,
            FilterCopies,
            FilterRatio,
            FilterPlaceholders,
            FilterNumbers,
            FilterLanguage,
            FilterMisaligned,
        ]
        checks = [own.check(options, context) for own in filters]
        return lambda src, tgt: next(filter(None, (check(src, tgt) for check in checks)), None)
