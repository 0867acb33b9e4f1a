"""Whisper's search on either engine: it detects the language, orders timestamps, and is silent on silence."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from onmtlite.batch import Source, State
from onmtlite.checkpoint.export import write_folder
from onmtlite.checkpoint.format import Checkpoint
from onmtlite.data.whisper_tokens import WhisperIds
from onmtlite.errors import UserError
from onmtlite.inference.ctranslate2_engine import require_compute_type
from onmtlite.inference.engine import Item, SourceBatch
from onmtlite.inference.native_engine import NativeEngine
from onmtlite.inference.scorer import ModelScorer
from onmtlite.inference.silence import is_silent
from onmtlite.options import Options
from onmtlite.search.base import BetweenSteps, Candidate, Request, Scorer, SearchOptions
from onmtlite.search.beam import beam_search
from onmtlite.vocab import SpecialIds

_LATEST_START = 50  # timestamp steps; the first segment begins within a second
# OpenAI's rule: there is no speech if the model says so, and is unsure of the text that it wrote.
_NO_SPEECH, _UNSURE = 0.6, -1.0

Heard = tuple[list[Candidate], float]  # a clip's outputs, and the probability that it has no speech


class SilenceOptions(Options):
    """Whisper."""

    skip_silence: bool = Field(
        True, description="Write no text for silence, steady noise, or what the model takes for no speech."
    )


@dataclass(frozen=True)
class ContextRequest(Request):
    context: tuple[int, ...] = ()  # text that the model takes for what was said before; one for a whole batch


class WhisperEngine:
    """In a request's prefix, `undetected` stands for the language, and each candidate has the one found."""

    longest_source = None
    idle_options: tuple[str, ...] = ()

    def __init__(self, ids: WhisperIds, skips_silence: bool) -> None:
        self.ids, self.skips_silence = ids, skips_silence

    def check(self, options: SearchOptions) -> None:
        """Refuse what `search` cannot follow."""

    def map(self, work: Callable[[Item], int], batches: Sequence[Item]) -> Iterator[int]:
        return map(work, batches)

    def search(
        self,
        sources: SourceBatch,
        requests: Sequence[Request],
        options: SearchOptions,
        scores: bool,
        between_steps: BetweenSteps | None,
    ) -> list[list[Candidate]]:
        audible = [
            place
            for place, example in enumerate(sources.examples)
            if not (self.skips_silence and is_silent(example.src[0]))
        ]
        found = [[self._no_text(request)] for request in requests]
        if not audible:
            return found
        heard = self._hear(sources.part(audible), [requests[own] for own in audible], options, between_steps)
        for place, (candidates, no_speech) in zip(audible, heard, strict=True):
            if candidates and not (
                self.skips_silence and _is_made_up(candidates[0], requests[place], no_speech)
            ):
                found[place] = candidates
        return found

    def _hear(
        self,
        sources: SourceBatch,
        requests: Sequence[Request],
        options: SearchOptions,
        between_steps: BetweenSteps | None,
    ) -> list[Heard]:
        raise NotImplementedError

    def _no_text(self, request: Request) -> Candidate:
        any_language = next(iter(self.ids.languages.values()), 0)
        return Candidate(self._with_language(request.prefix, any_language), 0.0, 0.0, False)

    def _with_language(self, tokens: Sequence[int], language: int) -> list[int]:
        return [language if token == self.ids.undetected else token for token in tokens]

    def _context(self, request: Request) -> list[int]:
        has_context = isinstance(request, ContextRequest) and request.context
        return [self.ids.previous_text, *request.context] if has_context else []  # type: ignore[attr-defined]


def _is_made_up(candidate: Candidate, request: Request, no_speech: float) -> bool:
    return no_speech > _NO_SPEECH and candidate.log_prob < _UNSURE * (
        len(candidate.ids) - request.unscored + 1
    )


class NativeWhisper(WhisperEngine):
    def __init__(
        self, ids: WhisperIds, skips_silence: bool, native: NativeEngine, longest_output: int
    ) -> None:
        super().__init__(ids, skips_silence)
        self._native, self._longest_output = native, longest_output

    def map(self, work: Callable[[Item], int], batches: Sequence[Item]) -> Iterator[int]:
        return self._native.map(work, batches)

    def _hear(
        self,
        sources: SourceBatch,
        requests: Sequence[Request],
        options: SearchOptions,
        between_steps: BetweenSteps | None,
    ) -> list[Heard]:
        (src, model), context = sources.encoded(), self._context(requests[0])
        scorer = WhisperScorer(model, self.ids, self.ids.no_timestamps not in requests[0].prefix, context)
        room = {"max_length": min(options.max_length, self._longest_output - len(context))}
        found = beam_search(scorer, src, options.model_copy(update=room), requests, between_steps)
        return [
            ([replace(own, ids=self._with_language(own.ids, language)) for own in candidates], no_speech)
            for candidates, language, no_speech in zip(found, scorer.languages, scorer.no_speech, strict=True)
        ]


@dataclass
class _WhisperState:
    model: State
    languages: np.ndarray  # [R]
    history: np.ndarray  # [R, T]: with timestamps, the tokens after the prompt

    def select(self, rows: Tensor, sentences: Tensor | None) -> None:
        self.model.select(rows, sentences)
        on_host = rows.cpu().numpy()
        self.languages, self.history = self.languages[on_host], self.history[on_host]


class WhisperScorer:
    """A model under Whisper's rules, for one search. Its first step sets `languages` and `no_speech`."""

    def __init__(self, model: Scorer, ids: WhisperIds, is_timed: bool, context: Sequence[int]) -> None:
        self._model, self._ids, self._is_timed, self._context = model, ids, is_timed, context
        self._first_free = ids.prompt_length + (not is_timed)
        self.languages: list[int] = []
        self.no_speech: list[float] = []

    @property
    def specials(self) -> SpecialIds:
        return self._model.specials

    def start(self, src: Source, attention: bool) -> _WhisperState:
        state, rows = self._model.start(src, attention), src.layout.sequences
        for position, token in enumerate(self._context):
            self._model.step(src.layout.tensor(np.full(rows, token)), position, state)
        return _WhisperState(state, np.zeros(rows, np.int64), np.zeros((rows, 0), np.int64))

    def step(self, tokens: Tensor, position: int, state: _WhisperState) -> tuple[Tensor, Tensor | None]:
        ids = self._ids
        if position == 1:
            tokens = torch.where(tokens == ids.undetected, tokens.new_tensor(state.languages), tokens)
        log_probs, attention = self._model.step(tokens, position + len(self._context), state.model)
        if position == 0:
            tags = np.array([*ids.languages.values()] or [0])
            state.languages = tags[log_probs[:, tags].argmax(dim=1).cpu().numpy()]
            self.languages, self.no_speech = (
                state.languages.tolist(),
                log_probs[:, ids.no_speech].exp().tolist(),
            )
        if position == self._first_free:
            log_probs[:, [ids.space, ids.eos]] = -torch.inf
        if self._is_timed and position >= self._first_free:
            if position > self._first_free:
                state.history = np.column_stack([state.history, tokens.cpu().numpy()])
            self._order_timestamps(log_probs, state.history)
        return log_probs, attention

    def _order_timestamps(self, log_probs: Tensor, generated: np.ndarray) -> None:
        """They open the output, enclose each segment and never go back."""
        ids, first = self._ids, self._ids.first_timestamp
        log_probs[:, [ids.no_timestamps, *self.specials.never_output]] = -torch.inf
        if not generated.shape[1]:
            log_probs[:, :first] = log_probs[:, first + _LATEST_START + 1 :] = -torch.inf
            return
        for row, tokens in zip(log_probs, generated.tolist(), strict=True):
            if tokens[-1] < first:  # in a segment
                row[first : max(tokens) + 1] = -torch.inf
            elif len(tokens) > 1 and tokens[-2] < first:  # one has just been closed
                row[: ids.eos] = row[first : tokens[-1]] = -torch.inf
            else:
                row[first:] = -torch.inf
        is_time = log_probs[:, first:].logsumexp(dim=1) > log_probs[:, :first].amax(dim=1)
        log_probs[:, :first].masked_fill_(is_time[:, None], -torch.inf)


class CTranslate2Whisper(WhisperEngine):
    idle_options = ("beam_early_stopping", "renormalize_logits", "ban_unk_token", "force_eos")

    def __init__(
        self,
        ids: WhisperIds,
        skips_silence: bool,
        checkpoint: Checkpoint,
        members: Sequence[ModelScorer],
        device: torch.device,
        compute_type: str,
        options: SearchOptions,
        callers: int,
    ) -> None:
        super().__init__(ids, skips_silence)
        if len(members) > 1:
            raise UserError("-engine ctranslate2 does not support an ensemble as -model; use -engine native.")
        self.check(options)
        require_compute_type(compute_type, device)
        import ctranslate2

        self._vocab, self._positions = checkpoint.lexicon.tgt.vocab, members[0].model.max_target_length or 0
        with TemporaryDirectory(prefix="onmtlite.") as folder:
            write_folder(Path(folder), checkpoint, members[0].model, compute_type, None)
            self._whisper = ctranslate2.models.Whisper(
                folder,
                device.type,
                device_index=device.index or 0,
                compute_type=compute_type,
                inter_threads=callers,
                intra_threads=torch.get_num_threads(),
            )

    def check(self, options: SearchOptions) -> None:
        uses = {
            "-length_penalty wu": options.length_penalty == "wu" and options.alpha,
            "-coverage_penalty": options.charges_coverage,
            "-min_length": options.min_length,
            "-max_length_ratio": options.max_length_ratio,
            "-ignore_when_blocking": options.block_ngram_repeat and options.ignore_when_blocking,
            "-random_sampling_topp": options.random_sampling_topp,
            "-random_sampling_epsilon": options.random_sampling_epsilon,
            "-seed": options.samples and options.seed >= 0,
        }
        if lacking := ", ".join(name for name, is_used in uses.items() if is_used):
            raise UserError(
                f"With Whisper, -engine ctranslate2 does not support {lacking}; use -engine native."
            )

    def _hear(
        self,
        sources: SourceBatch,
        requests: Sequence[Request],
        options: SearchOptions,
        between_steps: BetweenSteps | None,
    ) -> list[Heard]:
        """It has no mask for padding, so only clips of one length share a batch."""
        if any(len(request.prefix) > request.unscored for request in requests):
            raise UserError("With Whisper, -engine ctranslate2 takes no prefix; use -engine native.")
        lengths, heard = np.array([example.length for example in sources.examples]), dict[int, Heard]()
        for length in np.unique(lengths):
            if between_steps:
                between_steps()
            places = np.flatnonzero(lengths == length).tolist()
            features = np.concatenate([sources.examples[place].src for place in places])
            heard |= zip(places, self._generate(features, requests[0], options), strict=True)
        return [heard[place] for place in range(len(requests))]

    def _generate(self, features: np.ndarray, request: Request, options: SearchOptions) -> list[Heard]:
        import ctranslate2

        encoded = self._whisper.encode(ctranslate2.StorageView.from_array(np.ascontiguousarray(features)))
        languages = [0] * len(features)
        if self.ids.undetected in request.prefix:
            if not self._whisper.is_multilingual:  # it goes by a token of the original vocabulary
                raise UserError("-engine ctranslate2 cannot detect this model's language; give -src_lang.")
            languages = self._vocab.encode(ranked[0][0] for ranked in self._whisper.detect_language(encoded))
        prompts = [self._with_language(request.prefix, language) for language in languages]
        before = [*self._context(request), self._vocab.specials.start]
        # It writes at most half of its `max_length`.
        longest = max(min(options.max_length - len(request.prefix), self._positions // 2), 1)
        top_k = max(options.random_sampling_topk, 0) if options.samples else 1
        alpha = (1 if options.alpha is None else options.alpha) if options.length_penalty == "avg" else 0
        results = self._whisper.generate(
            encoded,
            [before + prompt for prompt in prompts],
            beam_size=1 if options.samples else options.beams,
            num_hypotheses=options.beams if options.samples else options.n_best,
            length_penalty=alpha,
            no_repeat_ngram_size=options.block_ngram_repeat,
            max_length=min(2 * longest + len(before) + len(request.prefix), self._positions),
            sampling_topk=min(top_k, len(self._vocab)),
            sampling_temperature=options.random_sampling_temp if options.samples else 1,
            return_scores=True,
            return_no_speech_prob=True,
        )
        return [
            (_candidates(result, prompt, longest, alpha, options), result.no_speech_prob)
            for result, prompt in zip(results, prompts, strict=True)
        ]


def _candidates(
    result: Any, prompt: list[int], longest: int, alpha: float, options: SearchOptions
) -> list[Candidate]:
    found = []
    for tokens, score in zip(result.sequences_ids, result.scores, strict=True):
        ids, log_prob = prompt + tokens[:longest], score * len(tokens) ** alpha
        if math.isfinite(log_prob):
            score = log_prob / options.length_divisor(len(ids) + 1)
            found.append(Candidate(ids, log_prob, score, len(tokens) >= longest))
    return sorted(found, key=lambda candidate: -candidate.score)[: options.n_best]
