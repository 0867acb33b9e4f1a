"""Flags for the tokens that a regular expression or a lookup entry touches."""

from bisect import bisect_left, bisect_right
from typing import Any, ClassVar

from onmtlite.nlu import kinds
from onmtlite.nlu.component import Arrays, Component, DataPart, Json
from onmtlite.nlu.components.patterns import Expression, Lookup, PatternOptions, Patterns
from onmtlite.nlu.learning.sparse import Columns, counts
from onmtlite.nlu.message import TOKEN_PATTERNS, Features, Message
from onmtlite.nlu.pipeline_config import PipelineConfig
from onmtlite.nlu.training_data import TrainingData
from onmtlite.registry import nlu_components


@nlu_components.register("RegexFeaturizer")
class RegexFeaturizer(kinds.SparseFeaturizer):
    class Options(kinds.SparseFeaturizer.Options, PatternOptions):
        pass

    ignored_parameters: ClassVar = ("number_additional_patterns",)

    @classmethod
    def required_components(cls) -> list[type[Component]]:
        return [kinds.Tokenizer]

    def uses(self) -> set[DataPart]:
        return self.options.data_parts()

    def train(self, training_data: TrainingData, config: PipelineConfig, **context: Any) -> None:
        self._patterns = Patterns.of(training_data, self.options)
        known: Columns = self.previous._columns if self.previous else Columns()
        self._columns: Columns = known.extended(map(_column_name, self._patterns.finders))
        self.process_batch(training_data.training_examples)

    def process(self, message: Message, **context: Any) -> None:
        if not self._columns:
            message.features.append(Features(self.alias))
            return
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
        width = len(self._columns)
        message.set(TOKEN_PATTERNS, names)
        message.features.append(Features(self.alias, counts(flags, width), counts([anywhere], width)))

    def state(self) -> tuple[Json, Arrays]:
        return {"patterns": self._patterns.to_json(), "columns": self._columns.names}, {}

    def restore(self, state: Json, arrays: Arrays) -> None:
        self._patterns, self._columns = Patterns(state["patterns"], self.options), Columns(state["columns"])


def _column_name(finder: Expression | Lookup) -> str:
    return f"{finder.name} {finder.pattern.pattern}" if isinstance(finder, Expression) else finder.name
