"""Entities from a linear CRF over the spelling of each word and its neighbours."""

import logging
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np
from pydantic import Field, field_validator
from scipy.sparse import csr_matrix, hstack

from onmtlite.nlu import kinds
from onmtlite.nlu.component import Arrays, Component, DataPart, Json
from onmtlite.nlu.components.lexical import SPELLINGS, Window, around, checked_window, warn_of_parts_of_speech
from onmtlite.nlu.kinds import TaggingOptions, add_entities
from onmtlite.nlu.learning.crf import Crf
from onmtlite.nlu.learning.features import FeatureIndex, is_dense, stack, token_blocks
from onmtlite.nlu.learning.linear_crf import CrfExamples, LinearCrf
from onmtlite.nlu.learning.subtokens import Subtoken, SubtokenSplitter
from onmtlite.nlu.learning.tags import TagScheme
from onmtlite.nlu.message import TOKEN_PATTERNS, Message
from onmtlite.nlu.pipeline_config import PipelineConfig
from onmtlite.nlu.training_data import TrainingData
from onmtlite.registry import nlu_components

logger = logging.getLogger(__name__)

_DENSE = "text_dense_features"
_SPELLINGS = SPELLINGS | {"low": str.lower, "bias": lambda word: True}


@nlu_components.register("CRFEntityExtractor")
class CRFEntityExtractor(kinds.BatchComponent, kinds.EntityExtractor):
    class Options(kinds.EntityExtractor.Options, TaggingOptions):
        features: Window = Field(
            [
                ["low", "title", "upper"],
                ["low", "bias", "prefix5", "prefix2", "suffix5", "suffix3", "suffix2",
                 "upper", "title", "digit", "pattern"],
                ["low", "title", "upper"],
            ],
            description="What to note at each position of a window around the word.",
        )  # fmt: skip
        max_iterations: int = Field(50, gt=0, description="Of L-BFGS.")
        L1_c: float = Field(0.1, ge=0, description="The weight of the L1 penalty.")
        L2_c: float = Field(0.1, ge=0, description="The weight of the L2 penalty.")
        featurizers: list[str] = Field([], description=f"Aliases of those that give {_DENSE}; empty is all.")

        @field_validator("features")
        @classmethod
        def _are_known(cls, window: Window) -> Window:
            return checked_window(window, ("bias", "pattern", _DENSE))

    _crf: LinearCrf | None = None

    @classmethod
    def required_components(cls) -> list[type[Component]]:
        return [kinds.WordTokenizer]

    def uses(self) -> set[DataPart]:
        return {"entities", "roles"}

    def train(self, training_data: TrainingData, config: PipelineConfig, **context: Any) -> None:
        options, examples = self.options, training_data.training_examples
        warn_of_parts_of_speech(self)
        if not training_data.entity_examples:
            return
        wants_vectors = any(_DENSE in names for names in options.features)
        if wants_vectors and not any(map(is_dense, token_blocks(examples[:1], options.featurizers))):
            logger.warning("%s: %s has no effect without a dense featurizer.", self.name, _DENSE)
        self._splitter, self._scheme = SubtokenSplitter(), TagScheme.of(examples, options.BILOU_flag)
        self._splitter.learn(examples)
        pairs = [(example, self._splitter.split(example)) for example in examples]
        self._columns = FeatureIndex(
            chain.from_iterable(row for pair in pairs for row in self._describe(*pair))
        )
        targets = [self._scheme.targets(self._scheme.spans(*pair), len(pair[1])) for pair in pairs]
        features = stack([self._features(*pair) for pair in pairs])
        data = CrfExamples(features, np.concatenate(targets), np.array(list(map(len, targets))))
        settings = options.L1_c, options.L2_c, options.max_iterations
        self._crf = LinearCrf.fit(data, self._scheme, *settings, self.name)

    def process_together(self, messages: Sequence[Message]) -> None:
        if self._crf:
            sentences, by_comma = (
                list(map(self._splitter.split, messages)),
                self.options.split_entities_by_comma,
            )
            scores = self._crf.scores(stack(list(map(self._features, messages, sentences))))
            found = self._scheme.entities(messages, sentences, scores, self._decoder, by_comma)
            for message, entities in zip(messages, found, strict=True):
                add_entities(message, entities, self.name)

    @cached_property
    def _decoder(self) -> Crf:
        assert self._crf
        return self._scheme.crf(self._crf.transitions)

    def _features(self, message: Message, subtokens: Sequence[Subtoken]) -> csr_matrix:
        named, window = self._columns.count(self._describe(message, subtokens)), self.options.features
        offsets = [offset for offset, names in enumerate(window, -(len(window) // 2)) if _DENSE in names]
        blocks = list(filter(is_dense, token_blocks([message], self.options.featurizers))) if offsets else []
        if not blocks:
            return named
        vectors = np.pad(np.hstack(blocks), ((0, 1), (0, 0)))  # row -1 is for what lies outside any token
        rows = np.pad([subtoken.token for subtoken in subtokens], len(window), constant_values=-1)
        shifted = [vectors[rows[len(window) + offset :][: len(subtokens)]] for offset in offsets]
        return hstack([named, *map(csr_matrix, shifted)], "csr", np.float32)

    def _describe(self, message: Message, subtokens: Sequence[Subtoken]) -> Iterator[list[str]]:
        patterns = message.get(TOKEN_PATTERNS)
        for centre, subtoken in enumerate(subtokens):
            row = [name for name, place in (("BOS", 0), ("EOS", len(subtokens) - 1)) if centre == place]
            for offset, place, names in around(self.options.features, centre, len(subtokens)):
                text, token = subtokens[place].text, subtokens[place].token
                row += (
                    f"{offset} {name} {own}"
                    for name in names
                    if name in _SPELLINGS and (own := _SPELLINGS[name](text))
                )
                if "pattern" in names and patterns and token >= 0:
                    row += (f"{offset} pattern {name}" for name in patterns[token])
            if subtoken.token >= 0 and (whole := message.tokens[subtoken.token]).text != subtoken.text:
                row += (
                    f"in {whole.text.lower()}",
                    f"edges {subtoken.start == whole.start} {subtoken.end == whole.end}",
                )
            yield row

    def state(self) -> tuple[Json, Arrays]:
        if not self._crf:
            return {}, {}
        state = {"cutter": self._splitter.to_json(), "scheme": self._scheme.to_json()}
        return {**state, "columns": self._columns.names}, self._crf.arrays()

    def restore(self, state: Json, arrays: Arrays) -> None:
        if state:
            self._splitter, self._scheme = (
                SubtokenSplitter.from_json(state["cutter"]),
                TagScheme.from_json(state["scheme"]),
            )
            self._columns, self._crf = FeatureIndex(state["columns"]), LinearCrf.restore(arrays)
