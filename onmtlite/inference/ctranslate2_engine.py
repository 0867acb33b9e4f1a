"""Search by CTranslate2, on a checkpoint that is converted as it is loaded."""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch

from onmtlite.checkpoint.ctranslate2_spec import longest_sequence
from onmtlite.checkpoint.export import convertible_options, write_folder
from onmtlite.checkpoint.format import Checkpoint
from onmtlite.checkpoint.shortlist import Shortlist
from onmtlite.data.features import SEPARATOR
from onmtlite.data.lexicon import Example
from onmtlite.errors import UserError, require_extra
from onmtlite.inference.engine import Item, SourceBatch
from onmtlite.inference.job import TranslationJob
from onmtlite.inference.scorer import ModelScorer
from onmtlite.search.base import BetweenSteps, Candidate, Request, SearchOptions

_NO_MEMORY = re.compile("out of memory|ALLOC_FAILED|failed to allocate|bad_alloc")
_MOST_FOR_TOP_P_ON_GPU = 8192
_MOST_FOR_TOP_K_ON_GPU = 4096  # each takes 8 bytes of the 48 KiB of shared memory
_BANNED = -1e9  # a beam wider than the choices is filled with outputs that score below this


class CTranslate2Engine:
    idle_options = ("beam_early_stopping", "renormalize_logits")  # it always does both

    def __init__(
        self,
        checkpoint: Checkpoint,
        members: Sequence[ModelScorer],
        device: torch.device,
        compute_type: str,
        shortlist: Shortlist | None,
        job: TranslationJob,
        callers: int,
    ) -> None:
        self.longest_source = longest_sequence(convertible_options(checkpoint))
        self._src_vocabs, self._vocab = checkpoint.lexicon.src.vocabs, checkpoint.lexicon.tgt.vocab
        self._device, self._shortlist = device, shortlist
        self._refuse_what_it_lacks(job.search, members)
        require_compute_type(compute_type, device)
        import ctranslate2

        # Each worker has its own random numbers and takes whichever batch is next, so a seed needs just one.
        is_seeded = job.search.samples and job.search.seed >= 0
        self._seed = job.search.seed if is_seeded else -1
        if is_seeded:
            ctranslate2.set_random_seed(self._seed % (2**32 - 1))
        threads, is_serial = torch.get_num_threads(), is_seeded or job.batches.batch_size == 1
        workers = 1 if is_serial or device.type != "cpu" else threads
        self._in_flight = 1 if is_serial else workers + 1  # one more, for Python's part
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
        # It looks for cuBLAS only at its first matmul.
        unknown = SEPARATOR.join(vocab.unknown_token for vocab in self._src_vocabs)
        self._translate([[unknown]], beam_size=1, max_decoding_length=1)

    def check(self, options: SearchOptions) -> None:
        self._refuse_what_it_lacks(options)
        if options.samples and options.seed not in (-1, self._seed):
            raise UserError("-engine ctranslate2 takes its -seed only when the model is loaded.")

    def search(
        self,
        sources: SourceBatch,
        requests: Sequence[Request],
        options: SearchOptions,
        scores: bool,
        between_steps: BetweenSteps | None,
    ) -> list[list[Candidate]]:
        vocab, shortlist = self._vocab, self._shortlist
        prefixes = [vocab.decode(request.prefix) or None for request in requests]
        alpha = (1 if options.alpha is None else options.alpha) if options.length_penalty == "avg" else 0
        choices = len(shortlist.candidates(sources.word_ids)) if shortlist else len(vocab)
        watch = _StepWatch(between_steps) if between_steps else None
        settings = dict(
            length_penalty=alpha,
            min_decoding_length=options.min_length,
            max_input_length=0,
            no_repeat_ngram_size=options.block_ngram_repeat,
            disable_unk=options.ban_unk_token,
            suppress_sequences=[[token] for token in vocab.decode(vocab.specials.never_output)],
            use_vmap=shortlist is not None and not any(prefixes),  # together they can crash its beam search
            return_scores=scores or options.beams > 1,  # only greedy search can skip the softmax
            return_end_token=True,
            callback=watch if options.samples or options.beams == 1 else None,  # beam search has none
            **strategy(options, choices, self._device),
        )
        caps = options.length_caps(np.array([len(own.src) for own in sources.examples]), requests)
        results: dict[int, Any] = {}
        for cap in np.unique(caps).tolist():  # CTranslate2 takes one for a batch
            rows = np.flatnonzero(caps == cap).tolist()
            tokens, starts = (
                [self._source_tokens(sources.examples[row]) for row in rows],
                [prefixes[row] for row in rows],
            )
            found = self._translate(
                tokens, target_prefix=starts if any(starts) else None, max_decoding_length=cap, **settings
            )
            results |= dict(zip(rows, found, strict=True))
            if watch and watch.error:
                raise watch.error
        return [self._candidates(results[row], options, alpha) for row in range(len(caps))]

    def map(self, work: Callable[[Item], int], batches: Sequence[Item]) -> Iterator[int]:
        if self._in_flight == 1 or len(batches) == 1:
            yield from map(work, batches)
            return
        pool = ThreadPoolExecutor(self._in_flight)
        try:
            yield from pool.map(work, batches)
        finally:
            pool.shutdown(cancel_futures=True)

    def _translate(self, sources: list[list[str]], **options: Any) -> list[Any]:
        try:
            return self._translator.translate_batch(sources, **options)
        except RuntimeError as error:
            if _NO_MEMORY.search(str(error)):  # CTranslate2 has no exception classes
                raise MemoryError from None
            if "is not found or cannot be loaded" in str(error):
                raise UserError(f"CTranslate2 needs CUDA 12's libraries on a GPU: {error}.") from None
            raise

    def _refuse_what_it_lacks(self, search: SearchOptions, members: Sequence[ModelScorer] = ()) -> None:
        longest, top_k = self.longest_source, search.random_sampling_topk
        is_capped = any(member.longest_output for member in members)  # -max_length is then lowered to fit
        uses = {
            "an ensemble as -model": len(members) > 1,
            "a -ctc_weight above 0": any(member.ctc_weight for member in members),
            "-length_penalty wu": search.length_penalty == "wu" and search.alpha,
            "-coverage_penalty": search.charges_coverage,
            f"a -max_length above {longest}": longest and not is_capped and search.max_length > longest,
            "-ignore_when_blocking": search.block_ngram_repeat and search.ignore_when_blocking,
            "-random_sampling_epsilon": search.random_sampling_epsilon,
            "-random_sampling_topp with -random_sampling_topk 1": search.samples and top_k == 1,
            f"a -random_sampling_topk above {_MOST_FOR_TOP_K_ON_GPU} on a GPU": (
                self._device.type == "cuda" and _MOST_FOR_TOP_K_ON_GPU < top_k < len(self._vocab)
            ),
        }
        if lacking := [name for name, is_used in uses.items() if is_used]:
            raise UserError(f"-engine ctranslate2 does not support {', '.join(lacking)}; use -engine native.")

    def _source_tokens(self, example: Example) -> list[str]:
        """From the ids, since CTranslate2 would take text that spells a special token for that token."""
        if example.src.ndim == 1:
            return self._src_vocabs[0].decode(example.src.tolist())
        columns = (
            vocab.decode(ids) for vocab, ids in zip(self._src_vocabs, example.src.T.tolist(), strict=True)
        )
        return list(map(SEPARATOR.join, zip(*columns, strict=True)))

    def _candidates(self, result: Any, options: SearchOptions, alpha: float) -> list[Candidate]:
        """With our scores, whose length penalty may count one token more than CTranslate2's."""
        found, outputs, end = [], result.hypotheses, self._vocab.tokens[self._vocab.specials.eos]
        for tokens, score in zip(outputs, result.scores or [math.nan] * len(outputs), strict=True):
            was_cut, log_prob = tokens[-1:] != [end], score * len(tokens) ** alpha
            ids = self._vocab.encode(tokens if was_cut and not options.force_eos else tokens[:-1])
            if not log_prob < _BANNED:
                found.append(
                    Candidate(ids, log_prob, log_prob / options.length_divisor(len(tokens)), was_cut)
                )
        return sorted(found, key=lambda candidate: -candidate.score)[: options.n_best]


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


def require_compute_type(compute_type: str, device: torch.device) -> None:
    require_extra("ctranslate2", "ctranslate2")
    import ctranslate2

    if compute_type not in ctranslate2.get_supported_compute_types(device.type, device.index or 0):
        raise UserError(f"CTranslate2 has no -compute_type {compute_type} on this {device.type} device.")


def strategy(options: SearchOptions, choices: int, device: torch.device) -> dict[str, Any]:
    """CTranslate2's options for a search among so many tokens."""
    if not options.samples:
        return {"beam_size": options.beams, "num_hypotheses": options.n_best}
    top_k = options.random_sampling_topk if 0 < options.random_sampling_topk < choices else 0
    if device.type == "cuda" and options.random_sampling_topp and (top_k or choices) > _MOST_FOR_TOP_P_ON_GPU:
        top_k = _MOST_FOR_TOP_K_ON_GPU
    return {
        "beam_size": 1,
        "num_hypotheses": options.beams,
        "sampling_topk": top_k,
        "sampling_topp": options.random_sampling_topp or 1,
        "sampling_temperature": options.random_sampling_temp,
    }
