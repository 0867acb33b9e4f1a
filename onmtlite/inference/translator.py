"""Raw lines in, results out, one for each line and in the same order."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import islice, pairwise
from typing import Self

import numpy as np
import torch

from onmtlite.batch import Batch, Source
from onmtlite.checkpoint.format import Checkpoint, require_one_lexicon
from onmtlite.checkpoint.shortlist import Shortlist
from onmtlite.data.aligned import TextFile
from onmtlite.data.batching import BatchLimit
from onmtlite.data.collation import collate_sources
from onmtlite.data.lexicon import Example, Lexicon
from onmtlite.data.transforms.reuse import for_translating
from onmtlite.errors import BadLine
from onmtlite.inference.ctranslate2_engine import CTranslate2Engine
from onmtlite.inference.engine import Engine, EngineOptions
from onmtlite.inference.job import Line, TranslationJob
from onmtlite.inference.mbr import rank_by_agreement
from onmtlite.inference.native_engine import NativeEngine
from onmtlite.inference.results import Output, Result
from onmtlite.inference.scorer import CtcOptions, EnsembleOptions, EnsembleScorer, ModelScorer
from onmtlite.inference.shortlist_search import require_plain_softmax
from onmtlite.models.front_ends.base import FrontEnd
from onmtlite.models.layers.matmul import freeze
from onmtlite.models.seq2seq import Seq2Seq
from onmtlite.options import Config
from onmtlite.runtime.memory import in_pieces
from onmtlite.search.base import BetweenSteps, Candidate, Request
from onmtlite.vocab import SPECIALS, UNK

WINDOW_LINES = 2000  # sorted by length together
WINDOW_FILES = 256


@dataclass(frozen=True)
class _Item:
    example: Example
    request: Request
    prefix: list[str]
    result: Result


@dataclass(frozen=True)
class LineTranslator:
    models: Sequence[Seq2Seq]
    scorer: ModelScorer | EnsembleScorer
    lexicon: Lexicon
    device: torch.device
    uses_ctc: bool
    engine: Engine  # it searches; attention and gold scores always come from `scorer`

    @classmethod
    def load(
        cls,
        checkpoints: Sequence[Checkpoint],
        device: torch.device,
        config: Config,
        job: TranslationJob,
        source_file: TextFile | None,
        callers: int,
    ) -> Self:
        """The engine is set up for the `job`, or refuses it now. The file may be split into subwords."""
        choice = config.read(EngineOptions)
        require_one_lexicon(checkpoints)
        models = [checkpoint.restore_model().to(device).eval() for checkpoint in checkpoints]
        for model in models:
            freeze(model)
        members = [ModelScorer(m, config.read(CtcOptions).ctc_weight if m.ctc else 0) for m in models]
        scorer = (
            EnsembleScorer(members, config.read(EnsembleOptions).avg_raw_probs)
            if checkpoints[1:]
            else members[0]
        )
        first, shortlist = checkpoints[0], None
        if choice.shortlist:
            require_plain_softmax(members)
            shortlist = Shortlist.required_of(first)
        engine: Engine = NativeEngine(scorer, device, shortlist)
        if choice.engine == "ctranslate2":
            engine = CTranslate2Engine(
                first,
                members,
                device,
                choice.compute_type,
                shortlist,
                job.search,
                job.batches.batch_size == 1,
                callers,
            )
        lexicon = for_translating(first.lexicon.located(config), config, source_file)
        uses_ctc = any(member.ctc_weight for member in members)
        return cls(models, scorer, lexicon, device, uses_ctc, engine)

    @property
    def size_limit(self) -> str:
        """What a line that does not fit is too large for."""
        longest = self.engine.longest_source
        return f"memory or for the engine's {longest} positions" if longest else "memory"

    def check(self, lines: Iterable[Line], name: str) -> int:
        """Raise what translating these lines would raise, and count them."""
        is_any_line_fine = not self.lexicon.src.can_fail
        number = 0
        for number, line in enumerate(lines, 1):
            if not is_any_line_fine:
                self._read(line, number, name)
        return number

    def translate(
        self,
        lines: Iterable[Line],
        job: TranslationJob,
        progress: Callable[[int], object] = lambda lines: None,
    ) -> Iterator[Result]:
        """Reads only a window ahead, so memory stays flat. `progress` is told how many lines are done."""
        return self.translate_numbered(enumerate(lines, 1), job, progress)

    def translate_numbered(
        self,
        lines: Iterable[tuple[int, Line]],
        job: TranslationJob,
        progress: Callable[[int], object] = lambda lines: None,
        between_steps: BetweenSteps | None = None,
    ) -> Iterator[Result]:
        """A line's number names it in errors, and with the seed decides its samples."""
        limit = BatchLimit(job.batches.batch_size, job.batches.batch_type)
        ahead = WINDOW_LINES if self.lexicon.src.is_text else WINDOW_FILES
        numbered = iter(lines)
        while window := list(islice(numbered, 1 if limit.size == 1 else ahead)):
            results, items = self._prepare(window, job)
            lengths = np.array([item.example.length for item in items])
            ranked = lengths.argsort(kind="stable")
            # The longest batches go first, so that no stream is left with one at the end.
            batches = [
                [items[number] for number in numbers] for numbers in limit.cut(ranked, lengths[ranked])
            ]
            for done in self.engine.map(
                partial(self._translate_what_fits, job=job, between_steps=between_steps), batches[::-1]
            ):
                progress(done)
            progress(len(results) - len(items))
            yield from results

    def _read(self, line: Line, number: int, name: str) -> tuple[list[str], Example | None]:
        try:
            if line.content is not None:
                return [line.source], self.lexicon.media_example(line.source, line.content)
            tokens = self.lexicon.src.tokens(line.source)
            return tokens, self.lexicon.example(tokens) if tokens else None
        except BadLine as problem:
            raise problem.at(f"{name}:{number}") from None

    def _prepare(
        self, window: Sequence[tuple[int, Line]], job: TranslationJob
    ) -> tuple[list[Result], list[_Item]]:
        """A result for each line, still empty, and an item for each that has something to translate."""
        lexicon, results, items = self.lexicon, [], []
        longest, copies = self.engine.longest_source or math.inf, self._copies
        start = lexicon.tgt.tokenizer.encode_start("")
        for number, line in window:
            tokens, example = self._read(line, number, job.name)
            result = Result(
                list(example.words) if example and example.words else tokens, [Output()] * job.search.n_best
            )
            if line.reference is not None:
                result.gold = Output(line.reference, lexicon.tgt.tokenizer.encode(line.reference))
            results.append(result)
            if example and example.length > longest:
                result.fits = False
            elif example:
                prefix = lexicon.tgt.tokenizer.encode_start(line.prefix) if line.prefix else start
                items.append(_Item(example, self._request(number, example, prefix, job), prefix, result))
                if example.words and not copies:
                    result.unknown_in_source = example.word_ids.tolist().count(UNK)
        return results, items

    def _request(self, number: int, example: Example, prefix: list[str], job: TranslationJob) -> Request:
        ignored = job.search.ignore_when_blocking
        if not prefix and not ignored:
            return Request(number)
        repeatable = set(self._output_ids(ignored, example)) - {UNK}
        if SPECIALS[UNK] in ignored:
            repeatable.add(UNK)
        return Request(number, tuple(self._output_ids(prefix, example)), tuple(repeatable))

    @cached_property
    def _copies(self) -> bool:
        return any(model.generator.copies for model in self.models)

    def _output_ids(self, tokens: Sequence[str], example: Example) -> list[int]:
        return self.lexicon.copy_ids(tokens, example.words if self._copies else ())

    def _translate_what_fits(
        self, items: Sequence[_Item], job: TranslationJob, between_steps: BetweenSteps | None
    ) -> int:
        for unfit in in_pieces(partial(self._translate_batch, job=job, between_steps=between_steps), items):
            unfit.result.outputs, unfit.result.fits = [Output()] * job.search.n_best, False
        return len(items)

    @torch.inference_mode()
    def _translate_batch(
        self, items: Sequence[_Item], job: TranslationJob, between_steps: BetweenSteps | None
    ) -> None:
        if between_steps:
            between_steps()
        examples = [item.example for item in items]
        if job.searches:
            self._search(items, examples, job, between_steps)
        self._score_references(items, examples)

    def _search(
        self,
        items: Sequence[_Item],
        examples: Sequence[Example],
        job: TranslationJob,
        between_steps: BetweenSteps | None,
    ) -> None:
        found = self.engine.search(
            examples, [item.request for item in items], job.engine_search, job.scores, between_steps
        )
        if job.mbr:
            found = [
                self._least_risky(candidates, item)[: job.search.n_best]
                for item, candidates in zip(items, found, strict=True)
            ]
        for item, hypotheses in zip(items, found, strict=True):
            # A tiny vocabulary or length cap may allow fewer than `n_best` different outputs.
            missing = [
                Output(log_prob=-np.inf, score=-np.inf) for _ in range(job.search.n_best - len(hypotheses))
            ]
            item.result.outputs = [*(self._output(hypothesis, item) for hypothesis in hypotheses), *missing]
        if job.attention or job.replacements is not None:
            src = collate_sources(examples, self.device)
            for rank in range(job.search.n_best):
                if between_steps:
                    between_steps()
                targets = [hypotheses[rank].ids if rank < len(hypotheses) else [] for hypotheses in found]
                self._attend(src, targets, items, rank, job)
        for output in (output for item in items for output in item.result.outputs):
            output.text = self.lexicon.tgt.tokenizer.decode(output.tokens)

    def _score_references(self, items: Sequence[_Item], examples: Sequence[Example]) -> None:
        if golds := [item.result.gold for item in items if item.result.gold]:
            targets = [
                self._output_ids(gold.tokens, item.example) for gold, item in zip(golds, items, strict=True)
            ]
            batch = Batch.of(collate_sources(examples, self.device), targets, len(self.lexicon.tgt.vocab))
            totals = batch.tgt_in.layout.sum(self.scorer.read(batch).log_probs).tolist()
            for gold, total in zip(golds, totals, strict=True):
                gold.log_prob = gold.score = total
                gold.scored_tokens = len(gold.tokens) + 1

    def _least_risky(self, candidates: Sequence[Candidate], item: _Item) -> list[Candidate]:
        """The distinct candidates, ranked and scored by their mean chrF."""
        texts = [self.lexicon.tgt.tokenizer.decode(self._output(each, item).tokens) for each in candidates]
        return [replace(candidates[place], score=chrf) for place, chrf in rank_by_agreement(texts)]

    def _output(self, hypothesis: Candidate, item: _Item) -> Output:
        tokens = self.lexicon.target_tokens(hypothesis.ids, item.example.words)
        tokens[: len(item.prefix)] = item.prefix[: len(tokens)]  # as typed, unknown words included
        ids, was_cut = hypothesis.ids, hypothesis.was_cut
        fills_source = self.uses_ctc and _ctc_positions(ids) >= math.prod(self._grid(item.example))
        return Output(
            "", tokens, hypothesis.log_prob, len(ids) + (not was_cut), hypothesis.score, was_cut, fills_source
        )

    def _grid(self, example: Example) -> tuple[int, int]:
        """The rows and columns of the source's positions."""
        front_end = self.models[0].src_embeddings
        return (
            front_end.grid(*example.src.shape[1:])
            if isinstance(front_end, FrontEnd)
            else (1, len(example.words))
        )

    def _attend(
        self, src: Source, targets: list[list[int]], items: Sequence[_Item], rank: int, job: TranslationJob
    ) -> None:
        """One more pass over finished outputs gives their attention, so search need not carry it along."""
        batch = Batch.of(src, targets, len(self.lexicon.tgt.vocab))
        reading, layout = self.scorer.read(batch, attention=True), batch.tgt_in.layout
        assert reading.attention is not None and reading.alignment is not None
        attentions, alignments = (layout.pad(x).cpu().numpy() for x in (reading.attention, reading.alignment))
        for item, attention, alignment in zip(items, attentions, alignments, strict=True):
            result, output, (rows, columns) = item.result, item.result.outputs[rank], self._grid(item.example)
            if not item.example.words:
                result.picture, result.picture_rows = item.example.src, rows
            output.attention = attention[: len(output.tokens), : rows * columns].copy()
            output.alignment = alignment[: len(output.tokens), : rows * columns].copy()
            if job.replacements is not None:
                output.replace_unknown(result.source, job.replacements)


def _ctc_positions(ids: Sequence[int]) -> int:
    """CTC puts a blank between equal tokens."""
    return len(ids) + sum(a == b for a, b in pairwise(ids))
