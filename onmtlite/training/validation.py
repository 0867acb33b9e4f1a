"""Scoring a model on the validation set."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from pydantic import Field

from onmtlite.batch import Source
from onmtlite.data.batching import BatchLimit, BatchType
from onmtlite.data.collation import collate_sources, load_batch
from onmtlite.data.loader import by_length
from onmtlite.data.prepared import Dataset
from onmtlite.models.seq2seq import Seq2Seq
from onmtlite.options import Options
from onmtlite.runtime.memory import in_pieces
from onmtlite.scoring.metrics import BleuOptions, MetricName, corpus_score
from onmtlite.training.parallel.process_group import ProcessGroup
from onmtlite.training.statistics import Statistics

logger = logging.getLogger(__name__)

SAMPLES = 5

Generate = Callable[[Seq2Seq, Source], list[list[int]]]  # one output for each source; search is a layer apart


class ValidationOptions(Options):
    """Validation."""

    valid_steps: int = Field(10000, gt=0, description="Validate after every so many steps, and at the end.")
    valid_batch_size: int = Field(32, gt=0, description="Sentences or tokens in a validation batch.")
    valid_batch_type: BatchType = Field(
        "sents", description="Its unit; with a `data:` block and -valid_batch_size, -batch_type by default."
    )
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
    team: ProcessGroup  # whose members share the batches out

    def is_due(self, step: int) -> bool:
        return step % self.options.valid_steps == 0

    @torch.no_grad()
    def scores(self, model: Seq2Seq) -> dict[str, float]:
        statistics = Statistics()

        def score(numbers: Sequence[int]) -> None:
            batch = load_batch(self.dataset, np.array(numbers), self.team.device)
            statistics.add(batch, model(batch))

        self._for_own_batches(score, len(self.dataset))
        scores = statistics.over(self.team).scores()
        if self.options.valid_metrics:
            samples = self.samples(model, len(self.dataset))
            outputs, references = [s.output for s in samples], [s.reference for s in samples]
            for name in self.options.valid_metrics:
                scores[name] = corpus_score(name, outputs, [references], self.bleu).value
        return scores

    def samples(self, model: Seq2Seq, count: int = SAMPLES) -> list[Sample]:
        """Translations of the first examples."""
        data, lexicon = self.dataset, self.dataset.lexicon
        own = {}

        def translate(numbers: Sequence[int]) -> None:
            examples = [data[number] for number in numbers]
            generated = self.generate(model, collate_sources(examples, self.team.device))
            for n, example, ids in zip(numbers, examples, generated, strict=True):
                output = lexicon.tgt.tokenizer.decode(lexicon.target_tokens(ids, example.words))
                own[n] = Sample(data.place(n), data.text("src", n), data.text("tgt", n), output)

        self._for_own_batches(translate, count)
        samples = {n: sample for part in self.team.gather(own) for n, sample in part.items()}
        return [samples[n] for n in sorted(samples)]

    def _for_own_batches(self, work: Callable[[Sequence[int]], None], count: int) -> None:
        examples = np.arange(min(count, len(self.dataset)))
        batches = by_length(
            self.dataset, examples, BatchLimit(self.options.valid_batch_size, self.options.valid_batch_type)
        )
        for batch in batches[self.team.rank :: self.team.size]:
            for unfit in in_pieces(work, batch.tolist()):
                logger.error(
                    "%s does not fit in memory even alone, so it is left out.", self.dataset.place(unfit)
                )
