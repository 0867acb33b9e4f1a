"""Raw lines in, results out, one for each line and in the same order."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Self

import numpy as np
import torch
from pydantic import Field

from onmtlite.batch import Batch, Packed
from onmtlite.checkpoint.format import Checkpoint
from onmtlite.data.batching import BatchLimit, BatchType
from onmtlite.data.lexicon import Lexicon
from onmtlite.inference.scorer import ModelScorer
from onmtlite.models.layers.products import freeze
from onmtlite.models.seq2seq import Seq2Seq
from onmtlite.options import Options
from onmtlite.search.base import Hypothesis, SearchOptions
from onmtlite.search.beam import beam_search
from onmtlite.vocab import UNK

WINDOW_LINES = 2000  # sorted by length together

Line = tuple[str, str | None]  # a source, and perhaps its reference


class DecodingBatchOptions(Options):
    """Batches."""

    batch_size: int = Field(30, gt=0, description="Sentences or tokens in a batch; 1 answers line by line.")
    batch_type: BatchType = Field("sents", description="The unit of -batch_size.")


@dataclass(frozen=True)
class Output:
    text: str = ""
    tokens: list[str] = field(default_factory=list)
    log_prob: float = 0.0
    score: float = 0.0  # with the length penalty
    was_cut: bool = False


@dataclass
class Result:
    source: list[str]
    unknown_in_source: int
    outputs: list[Output]  # always `n_best`, best first
    gold: Output | None  # the reference, with the model's score for it


@dataclass(frozen=True)
class Translator:
    model: Seq2Seq
    lexicon: Lexicon
    device: torch.device

    @classmethod
    def load(cls, path: str, device: torch.device) -> Self:
        checkpoint = Checkpoint.open(path)
        model = checkpoint.restore_model().to(device).eval()
        freeze(model)
        return cls(model, checkpoint.lexicon, device)

    def translate(
        self,
        lines: Iterable[Line],
        search: SearchOptions,
        batches: DecodingBatchOptions,
        progress: Callable[[int], object] = lambda lines: None,
    ) -> Iterator[Result]:
        """Reads only a window ahead, so memory stays flat. `progress` is told how many lines are done."""
        limit = BatchLimit(batches.batch_size, batches.batch_type)
        lines = iter(lines)
        while window := list(islice(lines, 1 if limit.size == 1 else max(WINDOW_LINES, limit.size))):
            yield from self._translate_window(window, search, limit, progress)

    def _translate_window(
        self,
        lines: Sequence[Line],
        search: SearchOptions,
        limit: BatchLimit,
        progress: Callable[[int], object],
    ) -> list[Result]:
        src, tgt = self.lexicon.src, self.lexicon.tgt
        results, sources = [], []
        for line, reference in lines:
            tokens = src.tokenizer.encode(line)
            sources.append(src.vocab.encode(tokens))
            gold = None if reference is None else Output(reference, tgt.tokenizer.encode(reference))
            results.append(Result(tokens, sources[-1].count(UNK), [Output()] * search.n_best, gold))
        lengths = np.array([len(source) for source in sources])
        ranked = lengths.argsort(kind="stable")[np.count_nonzero(lengths == 0) :]  # an empty line stays empty
        for numbers in limit.cut(ranked, lengths[ranked]):
            self._translate_batch([sources[n] for n in numbers], [results[n] for n in numbers], search)
            progress(len(numbers))
        progress(len(lines) - len(ranked))
        return results

    @torch.inference_mode()
    def _translate_batch(
        self, sources: list[list[int]], results: list[Result], search: SearchOptions
    ) -> None:
        found = beam_search(ModelScorer(self.model), Packed.of(sources, self.device), search)
        for result, hypotheses in zip(results, found, strict=True):
            # A tiny vocabulary or length cap may allow fewer than `n_best` different outputs.
            missing = [Output(log_prob=-np.inf, score=-np.inf)] * (search.n_best - len(hypotheses))
            result.outputs = [*map(self._output, hypotheses), *missing]
        if golds := [result.gold for result in results if result.gold]:
            batch = Batch.of(
                sources, [self.lexicon.tgt.vocab.encode(gold.tokens) for gold in golds], self.device
            )
            log_probs = self.model.generator.target_log_probs(self.model.decode(batch), batch)
            for result, gold, total in zip(
                results, golds, batch.tgt_in.layout.sum(log_probs).tolist(), strict=True
            ):
                result.gold = Output(gold.text, gold.tokens, total, total)

    def _output(self, hypothesis: Hypothesis) -> Output:
        tgt = self.lexicon.tgt
        tokens = tgt.vocab.decode(hypothesis.ids)
        return Output(
            tgt.tokenizer.decode(tokens), tokens, hypothesis.log_prob, hypothesis.score, hypothesis.was_cut
        )
