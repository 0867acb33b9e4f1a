"""Scoring a model on the validation set."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from pydantic import Field

from onmtlite.batch import Source
from onmtlite.data.batching import BatchLimit
from onmtlite.data.collation import collate, collate_sources
from onmtlite.data.loader import by_length
from onmtlite.data.prepared import Dataset
from onmtlite.metrics import BleuOptions, MetricName, corpus_score
from onmtlite.models.seq2seq import Seq2Seq
from onmtlite.options import Options
from onmtlite.training.statistics import Statistics

SAMPLES = 5

Generate = Callable[[Seq2Seq, Source], list[list[int]]]  # one output for each source; search is a layer apart


class ValidationOptions(Options):
    """Validation."""

    valid_steps: int = Field(10000, gt=0, description="Validate after every so many steps, and at the end.")
    valid_batch_size: int = Field(32, gt=0, description="Sentences in a validation batch.")
    valid_metrics: list[MetricName] = Field([], description="Also score greedy translations with these.")


@dataclass(frozen=True)
class Sample:
    place: str
    source: str
    reference: str
    output: str


@dataclass(frozen=True)
class Validator:
    options: ValidationOptions
    bleu: BleuOptions
    dataset: Dataset
    generate: Generate
    device: torch.device

    def is_due(self, step: int) -> bool:
        return step % self.options.valid_steps == 0

    @torch.no_grad()
    def scores(self, model: Seq2Seq) -> dict[str, float]:
        statistics = Statistics()
        for examples in self._batches(len(self.dataset)):
            batch = collate([self.dataset[number] for number in examples], self.dataset.lexicon, self.device)
            statistics.add(batch, model(batch))
        scores = statistics.scores()
        if self.options.valid_metrics:
            samples = self.samples(model, len(self.dataset))
            outputs, references = [s.output for s in samples], [s.reference for s in samples]
            for name in self.options.valid_metrics:
                scores[name] = corpus_score(name, outputs, references, self.bleu).value
        return scores

    def samples(self, model: Seq2Seq, count: int = SAMPLES) -> list[Sample]:
        """Translations of the first examples."""
        data, lexicon = self.dataset, self.dataset.lexicon
        samples = {}
        for numbers in self._batches(count):
            examples = [data[number] for number in numbers]
            generated = self.generate(model, collate_sources(examples, self.device))
            for n, example, ids in zip(numbers.tolist(), examples, generated, strict=True):
                output = lexicon.tgt.tokenizer.decode(lexicon.target_tokens(ids, example.words))
                samples[n] = Sample(data.place(n), data.text("src", n), data.text("tgt", n), output)
        return [samples[n] for n in sorted(samples)]

    def _batches(self, count: int) -> list[np.ndarray]:
        examples = np.arange(min(count, len(self.dataset)))
        return by_length(self.dataset, examples, BatchLimit(self.options.valid_batch_size, "sents"))
