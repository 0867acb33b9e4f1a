"""Features and entities from the data's regular expressions and lookup tables, in bounded time."""

import logging
from bisect import bisect_left, bisect_right
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import chain
from time import process_time
from typing import Any, ClassVar, Self

import regex
from pydantic import Field

from onmtlite import options
from onmtlite.errors import UserError
from onmtlite.nlu import kinds
from onmtlite.nlu.component import Arrays, Component, DataPart, Json
from onmtlite.nlu.kinds import add_entities
from onmtlite.nlu.learning.features import FeatureIndex, add_features, counts
from onmtlite.nlu.learning.scripts import kind_of
from onmtlite.nlu.message import TOKEN_PATTERNS, Features, Message, Span
from onmtlite.nlu.pipeline_config import PipelineConfig
from onmtlite.nlu.training_data import TrainingData, listed
from onmtlite.registry import nlu_components

logger = logging.getLogger(__name__)

MAX_SECONDS = 0.25  # for one expression on one message
MAX_SECONDS_FOR_ALL = 1.0


class PatternOptions(options.Options):
    case_sensitive: bool = Field(True, description="Whether case must match.")
    use_regexes: bool = Field(True, description="Use the data's regular expressions.")
    use_lookup_tables: bool = Field(True, description="Use the data's lookup tables.")
    use_word_boundaries: bool = Field(True, description="A lookup entry may not start or end inside a word.")

    def data_parts(self) -> set[DataPart]:
        parts: dict[DataPart, bool] = {"regexes": self.use_regexes, "lookups": self.use_lookup_tables}
        return {part for part, is_used in parts.items() if is_used}


@lru_cache(maxsize=256)
def compiled(pattern: str, case_sensitive: bool = True) -> regex.Pattern:
    return regex.compile(pattern, 0 if case_sensitive else regex.IGNORECASE)


def spans_in_time(pattern: regex.Pattern, texts: Sequence[str], by_group: bool = False) -> list[list[Span]]:
    """In each text, the matches or with `by_group` their groups. Nothing, if they take too long to find."""
    groups = range(1, pattern.groups + 1) if by_group and pattern.groups else [0]
    deadline, found = process_time() + MAX_SECONDS, []
    try:
        for text in texts:
            matches = pattern.finditer(text, timeout=max(deadline - process_time(), 1e-6))
            found.append(_apart(match.span(group) for match in matches for group in groups))
    except TimeoutError:
        logger.warning(
            "The pattern %s takes too long on %.60r, so it is skipped there.", pattern.pattern, text
        )
        return [[] for _ in texts]
    return found


def _apart(spans: Iterable[Span]) -> list[Span]:
    """Without those that are empty, or that lie in an earlier one as a nested group does."""
    kept: list[Span] = []
    for start, end in spans:
        if (kept[-1][1] if kept else 0) <= start < end:
            kept.append((start, end))
    return kept


class Expression:
    def __init__(self, name: str, pattern: str, options: PatternOptions) -> None:
        self.name = name
        try:
            self.pattern = compiled(pattern, options.case_sensitive)
        except regex.error as error:
            raise UserError(f"The regex {name}, {pattern}, does not compile: {error}.") from None

    def find(self, text: str) -> list[Span]:
        return spans_in_time(self.pattern, [text])[0]

    def to_json(self) -> dict[str, Any]:
        return {"name": self.name, "pattern": self.pattern.pattern}


class Lookup:
    """A set of entries. A search costs a few probes for each place in the text, however many there are."""

    def __init__(self, name: str, elements: Iterable[str], options: PatternOptions) -> None:
        self.name, self._options = name, options
        self._entries = dict.fromkeys(self.folded(element.strip()) for element in elements if element.strip())
        self._lengths = sorted(set(map(len, self._entries)), reverse=True)

    def find(self, text: str) -> Iterator[Span]:
        """From left to right, the longest entry at each place."""
        done = 0
        for start, end in self._occurrences(self.folded(text)):
            if start >= done:
                yield start, (done := end)

    def entries_in(self, text: str) -> list[str]:
        """Those that overlap too."""
        folded = self.folded(text)
        return [folded[start:end] for start, end in self._occurrences(folded)]

    def _occurrences(self, text: str) -> Iterator[Span]:
        edges = _word_edges(text) if self._options.use_word_boundaries else range(len(text) + 1)
        ends = set(edges)
        for start in edges:
            for length in self._lengths:
                if start + length in ends and text[start : start + length] in self._entries:
                    yield start, start + length

    def folded(self, text: str) -> str:
        """İ is the one letter whose lower case is longer, and only ς depends on its neighbours."""
        return text if self._options.case_sensitive else text.replace("İ", "i").lower().replace("ς", "σ")

    def to_json(self) -> dict[str, Any]:
        return {"name": self.name, "elements": list(self._entries)}


def _word_edges(text: str) -> list[int]:
    """Every place but those between two letters or digits of a script with spaces."""
    in_word = [False, *(kind_of(character) in ("letter", "digit") for character in text), False]
    return [place for place in range(len(text) + 1) if not (in_word[place] and in_word[place + 1])]


class Patterns:
    def __init__(self, stored: Iterable[dict[str, Any]], options: PatternOptions) -> None:
        self.finders = [
            Expression(own["name"], own["pattern"], options)
            if "pattern" in own
            else Lookup(own["name"], own["elements"], options)
            for own in stored
        ]

    @classmethod
    def of(cls, data: TrainingData, options: PatternOptions, names: Collection[str] | None = None) -> Self:
        """Those with one of the `names`, or all. Lookup tables of one name become one."""
        tables: dict[str, list[str]] = {}
        for table in data.lookup_tables if options.use_lookup_tables else ():
            tables.setdefault(table["name"], []).extend(table["elements"])
        stored: list[dict[str, Any]] = list(data.regex_features) if options.use_regexes else []
        stored += ({"name": name, "elements": elements} for name, elements in tables.items())
        return cls((own for own in stored if names is None or own["name"] in names), options)

    def find(self, text: str) -> Iterator[tuple[Expression | Lookup, list[Span]]]:
        """Lookups are always quick, and expressions are tried until their time is up."""
        deadline, skipped = process_time() + MAX_SECONDS_FOR_ALL, 0
        for finder in self.finders:
            if isinstance(finder, Expression) and process_time() > deadline:
                skipped += 1
            else:
                yield finder, list(finder.find(text))
        if skipped:
            logger.warning("The patterns take too long on %.60r, so the last %d are skipped.", text, skipped)

    def to_json(self) -> list[dict[str, Any]]:
        return [finder.to_json() for finder in self.finders]


@nlu_components.register("RegexFeaturizer")
class RegexFeaturizer(kinds.BatchComponent, kinds.SparseFeaturizer):
    class Options(kinds.SparseFeaturizer.Options, PatternOptions):
        pass

    ignored_parameters: ClassVar = ("number_additional_patterns",)

    @classmethod
    def required_components(cls) -> list[type[Component]]:
        return [kinds.WordTokenizer]

    def uses(self) -> set[DataPart]:
        return self.options.data_parts()

    def train(self, training_data: TrainingData, config: PipelineConfig, **context: Any) -> None:
        self._patterns = Patterns.of(training_data, self.options)
        known: FeatureIndex = self.previous._columns if self.previous else FeatureIndex()
        self._columns: FeatureIndex = known.extended(map(_column_name, self._patterns.finders))
        self.process_batch(training_data.training_examples)

    def process_together(self, messages: Sequence[Message]) -> None:
        if width := len(self._columns):
            tokens, sentences = zip(*map(self._flags, messages), strict=True)
            add_features(messages, self.alias, counts(list(chain(*tokens)), width), counts(sentences, width))
        else:
            for message in messages:
                message.features.append(Features(self.alias))

    def _flags(self, message: Message) -> tuple[list[list[int]], list[int]]:
        """The columns of each token, and of the whole message."""
        starts, ends = ([token[side] for token in message.tokens] for side in (1, 2))
        flags: list[list[int]] = [[] for _ in starts]
        names: list[list[str]] = message.get(TOKEN_PATTERNS) or [[] for _ in starts]
        anywhere = []
        for finder, spans in self._patterns.find(message.text):
            if spans:
                column = self._columns.find([_column_name(finder)])
                anywhere += column
                runs = (range(bisect_right(ends, start), bisect_left(starts, end)) for start, end in spans)
                for token in {token for run in runs for token in run}:
                    flags[token] += column
                    names[token].append(finder.name)
        message.set(TOKEN_PATTERNS, names)
        return flags, anywhere

    def state(self) -> tuple[Json, Arrays]:
        return {"patterns": self._patterns.to_json(), "columns": self._columns.names}, {}

    def restore(self, state: Json, arrays: Arrays) -> None:
        self._patterns, self._columns = (
            Patterns(state["patterns"], self.options),
            FeatureIndex(state["columns"]),
        )


def _column_name(finder: Expression | Lookup) -> str:
    return f"{finder.name} {finder.pattern.pattern}" if isinstance(finder, Expression) else finder.name


@nlu_components.register("RegexEntityExtractor")
class RegexEntityExtractor(kinds.EntityExtractor):
    class Options(kinds.EntityExtractor.Options, PatternOptions):
        case_sensitive: bool = Field(False, description="Whether case must match.")

    def uses(self) -> set[DataPart]:
        return self.options.data_parts()

    def train(self, training_data: TrainingData, config: PipelineConfig, **context: Any) -> None:
        self._patterns = Patterns.of(training_data, self.options, names=training_data.entities)
        if not self._patterns.finders:
            logger.warning(
                "%s will find nothing: no regex or lookup table has the name of an annotated entity.",
                self.name,
            )
        elif unused := training_data.pattern_names(self.uses()) - training_data.entities.keys():
            logger.warning(
                "%s does not seek %s, as no example has such an entity.", self.name, listed(unused)
            )

    def process(self, message: Message, **context: Any) -> None:
        text = message.text
        found = sorted(
            {(*span, finder.name) for finder, spans in self._patterns.find(text) for span in spans}
        )
        entities = (
            {"entity": name, "start": start, "end": end, "value": text[start:end]}
            for start, end, name in found
        )
        add_entities(message, entities, self.name)

    def state(self) -> tuple[Json, Arrays]:
        return {"patterns": self._patterns.to_json()}, {}

    def restore(self, state: Json, arrays: Arrays) -> None:
        self._patterns = Patterns(state["patterns"], self.options)
