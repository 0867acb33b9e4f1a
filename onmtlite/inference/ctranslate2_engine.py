"""Search by CTranslate2, on a checkpoint that is converted as it is loaded."""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch

from onmtlite.checkpoint.ctranslate2_spec import longest_sequence
from onmtlite.checkpoint.export import convertible_options, write_folder
from onmtlite.checkpoint.format import Checkpoint
from onmtlite.checkpoint.shortlist import Shortlist
from onmtlite.data.features import SEPARATOR
from onmtlite.data.lexicon import Example, Side
from onmtlite.errors import UserError
from onmtlite.inference.engine import Item
from onmtlite.inference.scorer import ModelScorer
from onmtlite.search.base import BetweenSteps, Candidate, Request, SearchOptions
from onmtlite.vocab import BOS, EOS, PAD, SPECIALS

_NEVER_OUTPUT = [[SPECIALS[PAD]], [SPECIALS[BOS]]]
_NO_MEMORY = re.compile("out of memory|ALLOC_FAILED|failed to allocate|bad_alloc")
_MOST_FOR_TOP_P_ON_GPU = 8192
_BANNED = -1e9  # a beam wider than the choices is filled with outputs that score below this


class CTranslate2Engine:
    def __init__(
        self,
        checkpoint: Checkpoint,
        members: Sequence[ModelScorer],
        device: torch.device,
        compute_type: str,
        shortlist: Shortlist | None,
        search: SearchOptions,
        line_by_line: bool,
        callers: int,
    ) -> None:
        self.longest_source = longest_sequence(convertible_options(checkpoint))
        self._refuse_what_it_lacks(search, members)
        import ctranslate2

        supported = ctranslate2.get_supported_compute_types(device.type, device.index or 0)
        if compute_type not in supported:
            raise UserError(f"CTranslate2 has no -compute_type {compute_type} on this {device.type} device.")
        src = checkpoint.lexicon.src
        assert isinstance(src, Side)
        self._src, self._tgt, self._has_shortlist = src, checkpoint.lexicon.tgt, shortlist is not None
        # Each worker has its own random numbers and takes whichever batch is next, so a seed needs just one.
        is_seeded = search.samples and search.seed >= 0
        self._seed = search.seed if is_seeded else -1
        if is_seeded:
            ctranslate2.set_random_seed(search.seed % (2**32 - 1))
        threads = torch.get_num_threads()
        workers = 1 if is_seeded or line_by_line or device.type != "cpu" else threads
        self._in_flight = 1 if is_seeded or line_by_line else workers + 1  # one more, for Python's part
        with TemporaryDirectory(prefix="onmtlite.") as folder:
            write_folder(Path(folder), checkpoint, members[0].model, compute_type, shortlist)
            self._translator = ctranslate2.Translator(
                folder,
                device.type,
                device_index=device.index or 0,
                compute_type=compute_type,
                inter_threads=1 if is_seeded else max(workers, callers),
                intra_threads=threads // workers,
            )

    def check(self, options: SearchOptions) -> None:
        self._refuse_what_it_lacks(options)
        if options.samples and options.seed not in (-1, self._seed):
            raise UserError("-engine ctranslate2 takes its -seed only when the model is loaded.")

    def search(
        self,
        examples: Sequence[Example],
        requests: Sequence[Request],
        options: SearchOptions,
        scores: bool,
        between_steps: BetweenSteps | None,
    ) -> list[list[Candidate]]:
        prefixes = [self._tgt.vocab.decode(request.prefix) or None for request in requests]
        alpha = (1 if options.alpha is None else options.alpha) if options.length_penalty == "avg" else 0
        scores |= options.beams > 1  # only greedy search can skip the softmax
        watch = _StepWatch(between_steps) if between_steps else None
        try:
            results = self._translator.translate_batch(
                [self._source_tokens(example) for example in examples],
                prefixes if any(prefixes) else None,
                length_penalty=alpha,
                min_decoding_length=options.min_length,
                max_decoding_length=options.max_length,
                max_input_length=0,
                no_repeat_ngram_size=options.block_ngram_repeat,
                disable_unk=options.ban_unk_token,
                suppress_sequences=_NEVER_OUTPUT,
                use_vmap=self._has_shortlist,
                return_scores=scores,
                return_end_token=True,
                callback=watch if options.samples or options.beams == 1 else None,  # beam search has none
                **_strategy(options, len(self._tgt.vocab), self._translator.device),
            )
        except RuntimeError as error:
            if _NO_MEMORY.search(str(error)):  # CTranslate2 has no exception classes
                raise MemoryError from None
            if "is not found or cannot be loaded" in str(error):
                raise UserError(f"CTranslate2 needs CUDA 12's libraries on a GPU: {error}.") from None
            raise
        if watch and watch.error:
            raise watch.error
        return [self._hypotheses(result, options, alpha) for result in results]

    def map(self, work: Callable[[Item], int], batches: Sequence[Item]) -> Iterator[int]:
        if self._in_flight == 1:
            yield from map(work, batches)
            return
        pool = ThreadPoolExecutor(self._in_flight)
        try:
            yield from pool.map(work, batches)
        finally:
            pool.shutdown(cancel_futures=True)

    def _refuse_what_it_lacks(self, search: SearchOptions, members: Sequence[ModelScorer] = ()) -> None:
        uses = {
            "an ensemble as -model": len(members) > 1,
            "a -ctc_weight above 0": any(member.ctc_weight for member in members),
            "-length_penalty wu": search.length_penalty == "wu" and search.alpha,
            "-coverage_penalty": search.charges_coverage,
            "-max_length_ratio": search.max_length_ratio,
            f"a -max_length above {(most := self.longest_source)}": most and search.max_length > most,
            "-ignore_when_blocking": search.block_ngram_repeat and search.ignore_when_blocking,
            "-random_sampling_epsilon": search.random_sampling_epsilon,
            "-random_sampling_topp with -random_sampling_topk 1": (
                search.samples and search.random_sampling_topk == 1
            ),
        }
        if lacking := [name for name, is_used in uses.items() if is_used]:
            raise UserError(f"-engine ctranslate2 does not support {', '.join(lacking)}; use -engine native.")

    def _source_tokens(self, example: Example) -> list[str]:
        """From the ids, since CTranslate2 would take text that spells a special token for that token."""
        if example.src.ndim == 1:
            return self._src.vocab.decode(example.src.tolist())
        vocabs = self._src.vocab, *self._src.feature_vocabs
        columns = (vocab.decode(ids) for vocab, ids in zip(vocabs, example.src.T.tolist(), strict=True))
        return list(map(SEPARATOR.join, zip(*columns, strict=True)))

    def _hypotheses(self, result: Any, options: SearchOptions, alpha: float) -> list[Candidate]:
        """With our scores: CTranslate2's length penalty counts one token fewer."""
        found, outputs = [], result.hypotheses
        for tokens, score in zip(outputs, result.scores or [math.nan] * len(outputs), strict=True):
            was_cut, log_prob = tokens[-1:] != [SPECIALS[EOS]], score * len(tokens) ** alpha
            ids = self._tgt.vocab.encode(tokens if was_cut else tokens[:-1])
            if not log_prob < _BANNED:
                found.append(
                    Candidate(ids, log_prob, log_prob / options.length_divisor(len(tokens)), was_cut)
                )
        return sorted(found, key=lambda hypothesis: -hypothesis.score)[: options.n_best]


class _StepWatch:
    """CTranslate2 calls it on its own thread for each token, and ends the line if it returns true."""

    def __init__(self, between_steps: BetweenSteps) -> None:
        self._between_steps, self._step = between_steps, -1
        self.error: BaseException | None = None

    def __call__(self, token: Any) -> bool:
        if self.error is None and token.step != self._step:
            self._step = token.step
            try:
                self._between_steps()
            except BaseException as error:
                self.error = error
        return self.error is not None


def _strategy(options: SearchOptions, vocab_size: int, device: str) -> dict[str, Any]:
    if not options.samples:
        return {"beam_size": options.beams, "num_hypotheses": options.n_best}
    top_k = options.random_sampling_topk if 0 < options.random_sampling_topk < vocab_size else 0
    if device == "cuda" and options.random_sampling_topp and (top_k or vocab_size) > _MOST_FOR_TOP_P_ON_GPU:
        top_k = _MOST_FOR_TOP_P_ON_GPU
    return {
        "beam_size": 1,
        "num_hypotheses": options.beams,
        "sampling_topk": top_k,
        "sampling_topp": options.random_sampling_topp or 1,
        "sampling_temperature": options.random_sampling_temp,
    }
