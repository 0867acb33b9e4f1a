"""The wide and deep model of labels and entities behind DIETClassifier and ResponseSelector."""

from collections.abc import Collection, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import cached_property
from multiprocessing.pool import ThreadPool
from typing import Any, Self

import numpy as np

from onmtlite.nlu.component import Arrays, prefixed, unprefixed
from onmtlite.nlu.learning.confidence import ConfidenceModel, has_vectors, novelty_weights
from onmtlite.nlu.learning.crf import Crf
from onmtlite.nlu.learning.encoders import NetworkConfig
from onmtlite.nlu.learning.features import is_dense, sentence_blocks, stack, token_block_origins, token_blocks
from onmtlite.nlu.learning.gazetteer import Gazetteer
from onmtlite.nlu.learning.linear_svm import LinearSvm, margins
from onmtlite.nlu.learning.linear_tagger import LinearTagger
from onmtlite.nlu.learning.neighbours import Neighbours, VectorNeighbours
from onmtlite.nlu.learning.network import Network
from onmtlite.nlu.learning.numerics import one_blas_thread
from onmtlite.nlu.learning.subtokens import Subtoken, SubtokenSplitter
from onmtlite.nlu.learning.tags import NO_TARGET, Sentences, TaggedSentences, TagScheme
from onmtlite.nlu.learning.training import FitSettings, fit_network
from onmtlite.nlu.message import Entity, Message


@dataclass(frozen=True)
class JointTask:
    examples: Sequence[Message]
    labels: Sequence[str | None]  # of each example
    finds_entities: bool
    bilou: bool
    featurizers: Collection[str]
    label_names: Mapping[str, Message] = field(default_factory=dict)  # as further examples for the SVM
    has_tuned_vectors: bool = False  # from an encoder that was fine-tuned on these examples


@dataclass(frozen=True)
class JointModel:
    """Adds the scores of linear models and of a network, as they make different mistakes."""

    labels: list[str]
    splitter: SubtokenSplitter
    gazetteer: Gazetteer
    wide: LinearSvm | None
    tagger: LinearTagger | None
    deep: Network
    confidence: ConfidenceModel
    neighbours: Neighbours | None
    vectors: VectorNeighbours | None

    @classmethod
    @one_blas_thread
    def fit(
        cls, task: JointTask, config: NetworkConfig, settings: FitSettings, previous: Self | None = None
    ) -> Self:
        """The network goes on from `previous`. The linear models have one optimum, so they start anew."""
        names = list(dict.fromkeys([*(previous.labels if previous else ()), *filter(None, task.labels)]))
        numbers = {name: number for number, name in enumerate(names)}
        labels = np.array([numbers[label] if label else NO_TARGET for label in task.labels])
        annotated = task.examples if task.finds_entities else ()
        splitter = replace(deepcopy(previous.splitter), keeps_signs=True) if previous else SubtokenSplitter()
        splitter.learn(annotated)
        sentences = [splitter.split(example) for example in task.examples]
        scheme = TagScheme.of(annotated, task.bilou, previous.deep.scheme if previous else None)
        spans = list(map(scheme.spans, annotated, sentences)) or [[] for _ in sentences]
        token_counts = [len(example.tokens) for example in task.examples]
        tokens = token_blocks(task.examples, task.featurizers)
        origins = token_block_origins(task.examples[0], task.featurizers)
        gazetteer = Gazetteer.of(sentences, spans)
        mentions = list(map(list, map(gazetteer.find, sentences, spans)))
        data = TaggedSentences(
            sentences, token_counts, tokens, origins, spans, labels, len(names), scheme, mentions=mentions
        )
        if previous:  # which may be from a release with another default width
            width = {"enc_hid_size": previous.deep.config.encoder_options["enc_hid_size"]}
            config = replace(config, encoder_options=config.encoder_options | width)

        named = [(own, splitter.split(own), numbers[name]) for name, own in task.label_names.items()]
        with ThreadPool(1) as pool:  # whose thread, unlike an executor's, does not hold up Ctrl-C
            linear = pool.apply_async(_fit_linear, (task, data, settings, named))
            if settings.threads == 1:
                linear.wait()
            deep = fit_network(data, config, settings, previous.deep if previous else None)
            wide, tagger = linear.get()
        return cls(
            names,
            splitter,
            gazetteer,
            wide,
            tagger,
            deep,
            ConfidenceModel.of(sentences),
            *_neighbours(task, data),
        )

    @one_blas_thread
    def predict(
        self,
        messages: Sequence[Message],
        featurizers: Collection[str],
        split_by_comma: bool | Mapping[str, bool] = True,
    ) -> tuple[np.ndarray, list[list[Entity]]]:
        """For each message, the confidence of each label and the entities."""
        sentences = list(map(self.splitter.split, messages))
        token_counts = [len(message.tokens) for message in messages]
        mentions = [list(self.gazetteer.find(own)) for own in sentences]
        batch = Sentences(sentences, token_counts, token_blocks(messages, featurizers), mentions=mentions)
        states = self.deep.encode(batch)
        probabilities, labels = np.zeros((len(messages), len(self.labels))), np.full(len(messages), NO_TARGET)
        entities: list[list[Entity]] = [[] for _ in messages]
        if self.wide:
            blocks = sentence_blocks(messages, featurizers)
            features = self.wide.features(blocks, sentences, mentions)
            is_answer = np.zeros(probabilities.shape, bool)
            for row, answered in enumerate(
                map(self.neighbours.answered, sentences) if self.neighbours else ()
            ):
                is_answer[row, answered] = True
            linear = margins(features, self.wide.weights) + is_answer
            deep, _ = self.deep.intent_scores(states, batch.lengths)
            probabilities = self.confidence.probabilities(linear, deep)
            labels = probabilities.argmax(axis=1)
        if self.tagger:
            scores, _ = self.deep.tag_scores(states, batch.lengths, probabilities.astype(np.float32))
            scores = self.tagger.mixed(self.tagger.scores(batch, labels, self.deep.scheme), scores)
            entities = self.deep.scheme.entities(messages, sentences, scores, self._crf, split_by_comma)
        if self.wide:
            excess = self.vectors.excess(blocks) if self.vectors else None
            in_scope = self.confidence.in_scope(
                linear, messages, sentences, entities, self.neighbours, excess
            )
            in_scope[is_answer[np.arange(len(labels)), labels]] = 1
            probabilities *= in_scope[:, None]
        return probabilities, entities

    @cached_property
    def _crf(self) -> Crf:
        assert self.tagger
        return self.deep.scheme.crf(
            self.tagger.mixed(self.tagger.crf.transitions, self.deep.weights["transitions"])
        )

    def state(self) -> tuple[dict[str, Any], Arrays]:
        state: dict[str, Any] = {
            "labels": self.labels,
            "cutter": self.splitter.to_json(),
            "gazetteer": self.gazetteer.types,
            "judge": self.confidence.to_json(),
        }
        arrays: dict[str, np.ndarray] = {}
        for name in ("wide", "tagger", "deep", "neighbours", "vectors"):
            state[name], own = part.state() if (part := getattr(self, name)) else (None, {})
            arrays |= prefixed(name, own)
        return state, arrays

    @classmethod
    def restore(cls, state: dict[str, Any], arrays: Arrays) -> Self:
        wide = state["wide"] and LinearSvm.restore(state["wide"], unprefixed("wide", arrays))
        tagger = state["tagger"] and LinearTagger.restore(state["tagger"], unprefixed("tagger", arrays))
        deep = Network.restore(state["deep"], unprefixed("deep", arrays))
        splitter = SubtokenSplitter.from_json(state["cutter"])
        confidence = ConfidenceModel.from_json(state["judge"])
        near = state.get("neighbours")  # which models of format 1 lack
        neighbours = Neighbours.restore(near, unprefixed("neighbours", arrays)) if near else None
        near = state.get("vectors")
        vectors = VectorNeighbours.restore(near, unprefixed("vectors", arrays)) if near else None
        gazetteer = Gazetteer(dict(state.get("gazetteer", {})))
        return cls(
            list(state["labels"]), splitter, gazetteer, wide, tagger, deep, confidence, neighbours, vectors
        )


def _fit_linear(
    task: JointTask,
    data: TaggedSentences,
    settings: FitSettings,
    named: Sequence[tuple[Message, list[Subtoken], int]],
) -> tuple[LinearSvm | None, LinearTagger | None]:
    wide = None
    if labelled := np.flatnonzero(data.labels != NO_TARGET).tolist():
        blocks = sentence_blocks([task.examples[number] for number in labelled], task.featurizers)
        sentences = [data.subtokens[number] for number in labelled]
        mentions, labels = [data.mentions[number] for number in labelled], data.labels[labelled]
        if named:
            messages, subtokens, numbers = zip(*named, strict=True)
            blocks = list(map(stack, zip(blocks, sentence_blocks(messages, task.featurizers), strict=True)))
            sentences += subtokens
            mentions += [[] for _ in named]
            labels = np.append(labels, numbers)
        wide = LinearSvm.fit(blocks, sentences, labels, data.label_count, mentions)
    title = f"{settings.title}'s linear tagger"
    return wide, LinearTagger.fit(data, title, settings.seed) if data.scheme.types else None


def _neighbours(task: JointTask, data: TaggedSentences) -> tuple[Neighbours | None, VectorNeighbours | None]:
    """By words, unless there are pretrained vectors, which understand words that no example has."""
    if not data.label_count:
        return None, None
    if has_vectors(task.examples[0]):
        blocks = sentence_blocks(task.examples, task.featurizers)
        has_dense = any(map(is_dense, blocks))
        return None, VectorNeighbours.of(blocks, task.has_tuned_vectors) if has_dense else None
    examples = [
        dict(novelty_weights(example, subtokens, example.get("entities", ()) if task.finds_entities else ()))
        for example, subtokens in zip(task.examples, data.subtokens, strict=True)
    ]
    answers = (
        (label, subtokens)
        for label, subtokens, spans in zip(data.labels.tolist(), data.subtokens, data.spans, strict=True)
        if label != NO_TARGET and spans and spans[0].stop - spans[0].first == len(subtokens)
    )
    return Neighbours.of(examples, answers), None
