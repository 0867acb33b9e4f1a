"""Validation: when it runs, what it scores, which result was the best, and when to stop early."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np
from pydantic import Field

from onmtlite.batch import Source
from onmtlite.data.batching import BatchLimit, BatchType
from onmtlite.data.loader import BatchLoader, LoadedBatch, by_length
from onmtlite.data.prepared import Dataset, Examples
from onmtlite.io.container import Header
from onmtlite.models.seq2seq import Seq2Seq
from onmtlite.options import Options
from onmtlite.runtime.memory import retry_in_halves, runs_out_of_memory
from onmtlite.scoring.metrics import MetricName, corpus_score
from onmtlite.scoring.tokenizers import BleuOptions
from onmtlite.training.duration import Clock
from onmtlite.training.parallel.process_group import ProcessGroup
from onmtlite.training.statistics import Statistics
from onmtlite.training.step import TrainStep

logger = logging.getLogger(__name__)

SAMPLES = 5
_LOWER_IS_BETTER = {"ppl", "TER"}

Generate = Callable[[Seq2Seq, Source], list[list[int]]]  # one output for each source; search is a layer apart


class ValidationOptions(Options):
    """Validation."""

    valid_steps: int = Field(10000, gt=0, description="Validate after every so many steps, and at the end.")
    valid_count: int = Field(
        0, ge=0, description="Validate so many times instead, evenly over -train_steps or -train_minutes."
    )
    valid_time_share: float = Field(
        1.0,
        gt=0,
        le=1,
        description="With -train_minutes: postpone validations so that they take about this share at most.",
    )
    valid_batch_size: int = Field(32, gt=0, description="Sentences or tokens in a validation batch.")
    valid_batch_type: BatchType = Field(
        "sents", description="Its unit; with a `data:` block and -valid_batch_size, -batch_type by default."
    )
    valid_metrics: list[MetricName] = Field([], description="Also score greedy translations with these.")

    def idle(self) -> set[str]:
        return {"valid_steps"} if self.valid_count else set()


class StoppingOptions(Options):
    """Validation."""

    early_stopping: int = Field(
        0,
        ge=0,
        description="Stop after this many validations without a better one, saving each best; 0 is off.",
    )
    early_stopping_criteria: list[Literal["ppl", "accuracy", MetricName]] = Field(
        ["ppl", "accuracy"], min_length=1, description="A validation is better only if all of these improve."
    )
    end_on_best: bool = Field(
        False,
        description="Save at each validation, and let -save_model's prefix stand for the best checkpoint.",
    )


class ValidationSchedule:
    """Made when the run has come to `step`."""

    def __init__(self, options: ValidationOptions, last_step: int, step: int, clock: Clock) -> None:
        self._options, self._last_step = options, last_step
        self._done = self._validations_by(step, clock)
        self._not_before = 0.0  # on the clock

    def is_due(self, step: int, clock: Clock) -> bool:
        """Ask once after each update."""
        reached, is_last = self._validations_by(step, clock), step == self._last_step or clock.spent == 1
        if reached <= self._done or (clock.seconds < self._not_before and not is_last):
            return False
        self._done = reached
        return True

    def note_cost(self, seconds: float, clock: Clock) -> None:
        if clock.spent and self._options.valid_time_share < 1:
            self._not_before = clock.seconds + seconds / self._options.valid_time_share

    def _validations_by(self, step: int, clock: Clock) -> int:
        if not (count := self._options.valid_count):
            return step // self._options.valid_steps
        return max(count * step // self._last_step if self._last_step else 0, int(count * clock.spent))


@dataclass(frozen=True)
class Sample:
    place: str
    source: str
    reference: str
    output: str


@dataclass
class Validator:
    options: ValidationOptions
    bleu: BleuOptions
    schedule: ValidationSchedule
    dataset: Dataset
    step: TrainStep
    loader: BatchLoader
    generate: Generate
    group: ProcessGroup  # whose members share the batches out

    def scores(self, model: Seq2Seq) -> dict[str, float]:
        """Of the model that `step` runs, which must be in evaluation mode.

        Several validation sets are scored together, and each by itself under keys such as ppl/NAME.
        """
        measured = {name: own._measure(model) for name, own in (self._parts or {"": self}).items()}
        together = Statistics()
        for statistics, _ in measured.values():
            together.merge(statistics)
        scores = self._scored(together, [sample for _, samples in measured.values() for sample in samples])
        for name, own in self._parts.items():
            scores |= {f"{key}/{name}": value for key, value in own._scored(*measured[name]).items()}
        return scores

    @cached_property
    def _parts(self) -> dict[str, "Validator"]:
        sets = self.dataset.by_corpus()
        return {name: replace(self, dataset=own) for name, own in sets.items()} if len(sets) > 1 else {}

    def _measure(self, model: Seq2Seq) -> tuple[Statistics, list[Sample]]:
        statistics = Statistics()

        def score(batch: LoadedBatch) -> None:
            if not runs_out_of_memory(lambda own: statistics.merge(self.step(own)), batch):
                return
            if len(batch.examples) == 1:
                self._leave_out(batch.examples.numbers[0])
                return
            for half in self.loader.halves(batch):
                score(half)

        for batch in self.loader.each(self._own_batches(len(self.dataset))):
            score(batch)
        samples = self.samples(model, len(self.dataset)) if self.options.valid_metrics else []
        return statistics.over(self.group), samples

    def _scored(self, statistics: Statistics, samples: Sequence[Sample]) -> dict[str, float]:
        scores = statistics.scores()
        outputs, references = [s.output for s in samples], [s.reference for s in samples]
        for name in self.options.valid_metrics:
            scores[name] = corpus_score(name, outputs, [references], self._suited_bleu).value
        return scores

    def samples(self, model: Seq2Seq, count: int = SAMPLES) -> list[Sample]:
        """Translations of the first examples."""
        data, lexicon = self.dataset, self.dataset.lexicon
        own = {}

        def translate(numbers: Sequence[int]) -> None:
            examples = [data[number] for number in numbers]
            generated = self.generate(model, lexicon.src.collate(examples, self.group.device))
            for n, example, ids in zip(numbers, examples, generated, strict=True):
                output = lexicon.tgt.tokenizer.decode(lexicon.target_tokens(ids, example.words))
                own[n] = Sample(data.place(n), data.text("src", n), data.text("tgt", n), output)

        for batch in self._own_batches(count):
            for unfit in retry_in_halves(translate, batch.numbers.tolist()):
                self._leave_out(unfit)
        samples = {n: sample for part in self.group.gather(own) for n, sample in part.items()}
        return [samples[n] for n in sorted(samples)]

    @cached_property
    def _suited_bleu(self) -> BleuOptions:
        """With the tokenizer that the references' script needs, chosen and logged once."""
        if not {"BLEU", "TER"} & {*self.options.valid_metrics}:
            return self.bleu
        return self.bleu.suited_to([[self.dataset.text("tgt", n) for n in range(len(self.dataset))]])

    def _own_batches(self, count: int) -> list[Examples]:
        limit = BatchLimit(self.options.valid_batch_size, self.options.valid_batch_type)
        batches = by_length(self.dataset, np.arange(min(count, len(self.dataset))), limit)
        return [Examples(self.dataset, numbers) for numbers in batches[self.group.rank :: self.group.size]]

    def _leave_out(self, example: int) -> None:
        logger.error("%s does not fit in memory even alone, so it is left out.", self.dataset.place(example))


class History:
    """The validations so far. It is plain data, so that a resumed run keeps its patience."""

    def __init__(self, options: StoppingOptions, records: list[Header]) -> None:
        self.options = options
        self.records: list[Header] = []
        self.best: Header | None = None
        self._failures = 0
        for record in records:
            self.add(record)

    def beats(self, scores: Mapping[str, float], rival: Mapping[str, float] | None) -> bool:
        return rival is None or all(
            scores[name] < rival[name] if name in _LOWER_IS_BETTER else scores[name] > rival[name]
            for name in self.options.early_stopping_criteria
        )

    def asks_to_save(self, scores: Mapping[str, float]) -> bool:
        return self.options.end_on_best or (bool(self.patience) and self.beats(scores, self.best))

    def add(self, record: Header) -> None:
        self.records.append(record)
        if not set(self.options.early_stopping_criteria) <= set(record):
            return  # from before a resume that changed the criteria
        if self.beats(record, self.best):
            self.best, self._failures = record, 0
        else:
            self._failures += 1

    @property
    def patience(self) -> int | None:
        """Validations left before the run stops, if it is to stop early at all."""
        return max(self.options.early_stopping - self._failures, 0) if self.options.early_stopping else None
