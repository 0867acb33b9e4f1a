"""The wide and deep model of labels and entities behind DIETClassifier and ResponseSelector."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from onmtlite.nlu.component import Arrays
from onmtlite.nlu.learning.blocks import sentence_blocks, token_block_origins, token_blocks
from onmtlite.nlu.learning.confidence import Judge
from onmtlite.nlu.learning.crf import Chain
from onmtlite.nlu.learning.deep import DeepModel
from onmtlite.nlu.learning.lessons import Lessons
from onmtlite.nlu.learning.one_thread import one_blas_thread
from onmtlite.nlu.learning.pieces import Cutter
from onmtlite.nlu.learning.recipe import Plan, Shape
from onmtlite.nlu.learning.storage import prefixed, under
from onmtlite.nlu.learning.tags import NO_TARGET, Scheme
from onmtlite.nlu.learning.wide import WideClassifier
from onmtlite.nlu.learning.wide_tagger import WideTagger
from onmtlite.nlu.message import Entity, Message


@dataclass(frozen=True)
class Task:
    examples: Sequence[Message]
    labels: Sequence[str | None]  # of each example
    finds_entities: bool
    bilou: bool
    featurizers: Collection[str]


@dataclass(frozen=True)
class JointModel:
    labels: list[str]
    cutter: Cutter
    wide: WideClassifier | None
    tagger: WideTagger | None
    deep: DeepModel
    judge: Judge

    @classmethod
    def fit(cls, task: Task, shape: Shape, plan: Plan, previous: Self | None = None) -> Self:
        """The network goes on from `previous`. The SVM has only one optimum, so it starts anew."""
        names = list(dict.fromkeys([*(previous.labels if previous else ()), *filter(None, task.labels)]))
        numbers = {name: number for number, name in enumerate(names)}
        labels = np.array([numbers[label] if label else NO_TARGET for label in task.labels])
        annotated = task.examples if task.finds_entities else ()
        cutter = Cutter.from_json(previous.cutter.to_json()) if previous else Cutter()
        cutter.learn(annotated)
        sentences = [cutter.cut(example) for example in task.examples]

        wide = None
        if labelled := np.flatnonzero(labels != NO_TARGET).tolist():
            blocks = sentence_blocks([task.examples[number] for number in labelled], task.featurizers)
            own = [sentences[number] for number in labelled]
            wide = WideClassifier.fit(blocks, own, labels[labelled], len(names))

        scheme = Scheme.of(annotated, task.bilou, previous.deep.scheme if previous else None)
        spans = list(map(scheme.spans, annotated, sentences)) or [[] for _ in sentences]
        token_counts = [len(example.tokens) for example in task.examples]
        tokens = token_blocks(task.examples, task.featurizers)
        origins = token_block_origins(task.examples[0], task.featurizers)
        lessons = Lessons(sentences, spans, token_counts, labels, len(names), scheme, tokens, origins)
        tagger = WideTagger.fit(lessons, f"{plan.title}'s linear tagger") if scheme.types else None
        deep = DeepModel.fit(lessons, shape, plan, previous.deep if previous else None)
        return cls(names, cutter, wide, tagger, deep, Judge.of(sentences))

    @one_blas_thread
    def predict(
        self, message: Message, featurizers: Collection[str], split_by_comma: bool | Mapping[str, bool] = True
    ) -> tuple[np.ndarray, list[Entity]]:
        """The confidence of each label, and the entities."""
        pieces, tokens = self.cutter.cut(message), token_blocks([message], featurizers)
        network, states = self.deep.network, self.deep.states(pieces, tokens)
        probabilities, label, entities = np.zeros(len(self.labels)), NO_TARGET, []
        if self.wide:
            margins = self.wide.margins(sentence_blocks([message], featurizers), pieces)
            probabilities = self.judge.probabilities(margins, network.intent_scores(states))
            label = int(probabilities.argmax())
        if self.tagger:
            scores = network.piece_scores(states, probabilities.astype(np.float32))
            scores = (scores + self.tagger.scores(pieces, tokens, label)) / 2
            entities = self.deep.scheme.entities(message.text, pieces, scores, self._chain, split_by_comma)
        if self.wide:
            probabilities *= self.judge.in_scope(margins, message, pieces, entities)
        return probabilities, entities

    @cached_property
    def _chain(self) -> Chain:
        assert self.tagger
        return self.deep.scheme.chain((self.deep.weights["transitions"] + self.tagger.crf.transitions) / 2)

    def state(self) -> tuple[dict[str, Any], Arrays]:
        state: dict[str, Any] = {
            "labels": self.labels,
            "cutter": self.cutter.to_json(),
            "judge": self.judge.to_json(),
        }
        arrays: dict[str, np.ndarray] = {}
        for name in ("wide", "tagger", "deep"):
            state[name], own = part.state() if (part := getattr(self, name)) else (None, {})
            arrays |= prefixed(name, own)
        return state, arrays

    @classmethod
    def restore(cls, state: dict[str, Any], arrays: Arrays) -> Self:
        wide = state["wide"] and WideClassifier.restore(state["wide"], under("wide", arrays))
        tagger = state["tagger"] and WideTagger.restore(state["tagger"], under("tagger", arrays))
        deep = DeepModel.restore(state["deep"], under("deep", arrays))
        cutter, judge = Cutter.from_json(state["cutter"]), Judge.from_json(state["judge"])
        return cls(list(state["labels"]), cutter, wide, tagger, deep, judge)
