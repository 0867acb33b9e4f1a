"""Finding examples that are probably mislabelled, and intents that overlap.

A linear SVM judges each example without having trained on it. It is quick, and the same for every pipeline.
"""

from collections import Counter, defaultdict
from dataclasses import dataclass

import numpy as np

from onmtlite.nlu.config.building import build
from onmtlite.nlu.config.legacy import default_steps
from onmtlite.nlu.learning.features import sentence_blocks
from onmtlite.nlu.learning.linear_svm import SvmFeatures, held_out_margins
from onmtlite.nlu.learning.subtokens import SubtokenSplitter
from onmtlite.nlu.message import FALLBACK_INTENT, Message
from onmtlite.nlu.normalization import composed
from onmtlite.nlu.pipeline_config import PipelineConfig
from onmtlite.nlu.training_data import TrainingData

MIN_EXAMPLES = 3  # of an intent; with fewer, the others say too little about one of them
_FOLDS = 5
_COST = 0.3  # lower than the classifier's, so that wrong labels sway it less
_MIN_OVERLAP = 0.05


@dataclass(frozen=True)
class Suspect:
    example: Message
    likelier_intent: str
    lead: float  # of that intent's margin over the labelled one's; about 2 for a clear case


@dataclass(frozen=True)
class Overlap:
    intents: tuple[str, str]
    share: float  # of the examples of both that look like the other's
    suspects: list[Suspect]


@dataclass(frozen=True)
class Audit:
    examples: int  # that were judged
    suspects: list[Suspect]  # the likeliest first
    overlaps: list[Overlap]  # the largest first


def audit(data: TrainingData, language: str) -> Audit:
    sizes = Counter(
        own.full_intent or "" for own in data.intent_examples if own.full_intent != FALLBACK_INTENT
    )
    names = sorted(name for name, size in sizes.items() if size >= MIN_EXAMPLES)
    if len(names) < 2:
        return Audit(0, [], [])
    numbers = {name: number for number, name in enumerate(names)}
    examples = [example for example in data.intent_examples if example.full_intent in numbers]
    labels = np.array([numbers[example.full_intent or ""] for example in examples])
    messages = _featurized(examples, language)
    _, features = SvmFeatures.fit(
        sentence_blocks(messages), list(map(SubtokenSplitter().split, messages)), len(names)
    )
    margins = held_out_margins(features, labels, len(names), _FOLDS, _COST)
    leads, best = margins.max(axis=1) - margins[np.arange(len(labels)), labels], margins.argmax(axis=1)
    suspects = [
        Suspect(examples[row], names[best[row]], float(leads[row]))
        for row in np.argsort(-leads, kind="stable")[: np.count_nonzero(leads)]
    ]
    return Audit(len(examples), suspects, _overlaps(suspects, sizes))


def _featurized(examples: list[Message], language: str) -> list[Message]:
    """By the default pipeline's tokenizer and counts."""
    data, config = (
        TrainingData([Message({"text": composed(own.text)}) for own in examples]),
        PipelineConfig(language),
    )
    tokenizer, *others = default_steps(language)
    for step in (tokenizer, *(step for step in others if step.name == "CountVectorsFeaturizer")):
        build(step, config).train(data, config)
    return data.training_examples


def _overlaps(suspects: list[Suspect], sizes: Counter[str]) -> list[Overlap]:
    by_pair: dict[tuple[str, str], list[Suspect]] = defaultdict(list)
    for suspect in suspects:
        first, second = sorted([suspect.example.full_intent or "", suspect.likelier_intent])
        by_pair[first, second].append(suspect)
    overlaps = [
        Overlap(pair, len(own) / sum(map(sizes.__getitem__, pair)), own) for pair, own in by_pair.items()
    ]
    kept = [overlap for overlap in overlaps if overlap.share >= _MIN_OVERLAP and len(overlap.suspects) > 1]
    return sorted(kept, key=lambda overlap: -overlap.share)
