"""Batched search. With one beam it is greedy; with sampling, the beams are independent samples."""

from bisect import insort
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from onmtlite.batch import Source
from onmtlite.search.base import BetweenSteps, Candidate, Request, Scorer, SearchOptions
from onmtlite.search.choosing import Sampler, choose_best
from onmtlite.search.constraints import Constraints


@torch.inference_mode()
def beam_search(
    scorer: Scorer,
    src: Source,
    options: SearchOptions,
    requests: Sequence[Request] = (),
    between_steps: BetweenSteps | None = None,
) -> list[list[Candidate]]:
    """Up to `n_best` outputs for each sentence, best first. A sentence leaves the batch once it is done.

    The model's work stays on its device; the few numbers that steer the search are kept on the host.
    """
    requests = requests or [Request(number) for number in range(src.layout.sequences)]
    to_device, beams = src.layout.tensor, options.beams
    caps = options.length_caps(src.layout.host_lengths, requests)
    constraints = Constraints(options, scorer.specials, requests, caps, src.layout.device)
    sampler = Sampler(options, requests) if options.samples else None
    finished = [_Finished(options, cap) for cap in caps.tolist()]
    has_ended = np.zeros(len(requests), bool)  # some hypothesis of the sentence
    sentences = np.arange(len(requests))  # [B]: those still in the batch
    totals = np.zeros((len(sentences), 1), np.float32)  # [B, beams]; all beams start from one row
    history = np.full((len(sentences), 1), scorer.specials.start)  # [R, position + 1]
    covered: Tensor | None = None  # [R, S]: attention so far
    state = scorer.start(src, options.charges_coverage)

    for position in range(caps.max()):
        if between_steps:
            between_steps()
        log_probs, attention = scorer.step(to_device(history[:, -1]), position, state)
        constraints.apply(log_probs, history[:, 1:], sentences.repeat(totals.shape[1]))
        divisor, charges = options.length_divisor(position + 1), np.zeros_like(totals)
        if attention is not None:
            covered = attention.float() if covered is None else covered + attention
            charges = coverage_charges(covered, options).reshape(totals.shape)
        if sampler:
            totals, parents, tokens = sampler.choose(log_probs, totals, sentences)
        else:
            steering = divisor * charges if options.stepwise_penalty else 0.0
            ranked = 2 * beams if options.refills_beam else beams
            totals, parents, tokens = choose_best(log_probs, totals, steering, ranked)

        is_eos, is_at_cap = tokens == scorer.specials.eos, caps[sentences] == position + 1
        ends = np.isfinite(totals) & (is_eos | is_at_cap[:, None])
        for row, rank in zip(*ends[:, :beams].nonzero(), strict=True):
            parent, total = parents[row, rank], float(totals[row, rank])
            ids = history[parent, 1:].tolist() + ([] if is_eos[row, rank] else [int(tokens[row, rank])])
            was_cut = bool(not is_eos[row, rank] or (options.force_eos and is_at_cap[row]))
            score = total / divisor - float(charges.flat[parent])
            finished[sentences[row]].add(Candidate(ids, total, score, was_cut), rank)
            has_ended[sentences[row]] = True
        totals = np.where(ends, -np.inf, totals).astype(np.float32)
        if totals.shape[1] > beams:
            kept = (-totals).argsort(axis=1, kind="stable")[:, :beams]
            totals, parents, tokens = (np.take_along_axis(x, kept, axis=1) for x in (totals, parents, tokens))

        goes_on = np.isfinite(best_open := totals.max(axis=1))
        for row in np.flatnonzero(goes_on & has_ended[sentences]).tolist():
            goes_on[row] = not finished[sentences[row]].is_done(float(best_open[row]), position + 1)
        staying = np.flatnonzero(goes_on)
        if not len(staying):
            break
        rows = parents[staying].ravel()
        if not np.array_equal(rows, np.arange(len(history))):
            state.select(on_device := to_device(rows), None if goes_on.all() else to_device(staying))
            covered = None if covered is None else covered[on_device]
        sentences, totals = sentences[staying], totals[staying]
        history = np.column_stack([history[rows], tokens[staying].ravel()])

    return [own.ranked[: options.n_best] for own in finished]


class _Finished:
    """One sentence's finished hypotheses, and the rule that ends its search."""

    def __init__(self, options: SearchOptions, cap: int) -> None:
        self.ranked: list[Candidate] = []
        self._options, self._cap = options, cap
        self._top_has_ended = False

    def add(self, candidate: Candidate, rank: int) -> None:
        """`rank` is its place in the beam at the step where it ended."""
        insort(self.ranked, candidate, key=lambda each: -each.score)
        self._top_has_ended |= rank == 0

    def is_done(self, best_open: float, generated: int) -> bool:
        """Given the log-probability of the likeliest hypothesis that is still open, and its length."""
        options, ranked = self._options, self.ranked
        if len(ranked) < options.n_best:
            return False
        # Log-probabilities only fall and the divisor only grows, so nothing open can pass this score.
        if best_open / options.length_divisor(self._cap) < ranked[options.n_best - 1].score:
            return True
        if options.samples:
            return False
        if not options.refills_beam:
            return self._top_has_ended
        return len(ranked) >= options.beams and (
            options.beam_early_stopping
            or best_open / options.length_divisor(generated) <= ranked[options.beams - 1].score
        )


def coverage_charges(covered: Tensor, options: SearchOptions) -> np.ndarray:
    """[R, S] → [R]"""
    if options.coverage_penalty == "wu":
        by_position = -covered.clamp(1e-20, 1).log()
    else:
        by_position = covered.clamp(min=1) - 1
    return options.beta * by_position.nansum(dim=1).cpu().numpy()
