"""Batched search. With one beam it is greedy; with sampling, the beams are independent samples."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from onmtlite.batch import Source
from onmtlite.search.base import BetweenSteps, Candidate, Request, Scorer, SearchOptions
from onmtlite.search.choosing import Sampler, choose_best
from onmtlite.search.constraints import Constraints
from onmtlite.vocab import BOS, EOS


@torch.inference_mode()
def beam_search(
    scorer: Scorer,
    src: Source,
    options: SearchOptions,
    requests: Sequence[Request] = (),
    between_steps: BetweenSteps | None = None,
) -> list[list[Candidate]]:
    """Up to `n_best` hypotheses for each sentence, best first.

    A sentence leaves the batch once its top hypothesis and `n_best` in all have ended, or at its length cap.
    The model's work stays on its device; the few numbers that steer the search are kept on the host.
    """
    to_device, caps = src.layout.tensor, options.length_caps(src)
    requests = requests or [Request(number) for number in range(len(caps))]
    constraints = Constraints(options, requests)
    sampler = Sampler(options, requests) if options.samples else None
    finished: list[list[Candidate]] = [[] for _ in requests]
    sentences = np.arange(len(requests))  # [B]: those still in the batch
    totals = np.zeros((len(sentences), 1), np.float32)  # [B, beams]; all beams start from one row
    history = np.full((len(sentences), 1), BOS)  # [R, position + 1]
    top_has_ended = np.zeros(len(sentences), bool)
    covered: Tensor | None = None  # [R, S]: attention so far
    state = scorer.start(src, options.charges_coverage)

    for position in range(caps.max()):
        if between_steps:
            between_steps()
        log_probs, attention = scorer.step(to_device(history[:, -1]), position, state)
        constraints.apply(log_probs, history[:, 1:], sentences.repeat(totals.shape[1]))
        divisor, charges = options.length_divisor(position + 1), np.zeros_like(totals)
        if attention is not None:
            covered = attention if covered is None else covered + attention
            charges = coverage_charges(covered, options).reshape(totals.shape)
        if sampler:
            totals, parents, tokens = sampler.choose(log_probs, totals, sentences)
        else:
            steering = divisor * charges if options.stepwise_penalty else 0.0
            totals, parents, tokens = choose_best(log_probs, totals, steering, options.beams)
        extended = np.concatenate([history[parents], tokens[..., None]], axis=2)  # [B, beams, position + 2]

        ends = np.isfinite(totals) & ((tokens == EOS) | (caps[sentences, None] == position + 1))
        for row, beam in zip(*ends.nonzero(), strict=True):
            total, was_cut = float(totals[row, beam]), bool(tokens[row, beam] != EOS)
            score = total / divisor - float(charges.flat[parents[row, beam]])
            ids = extended[row, beam, 1 : None if was_cut else -1].tolist()
            finished[sentences[row]].append(Candidate(ids, total, score, was_cut))
        totals = np.where(ends, -np.inf, totals).astype(np.float32)
        goes_on = np.isfinite(totals).any(axis=1)
        if not sampler:
            top_has_ended[sentences] |= ends[:, 0]
            has_enough = [len(finished[sentence]) >= options.n_best for sentence in sentences]
            goes_on &= ~(top_has_ended[sentences] & has_enough)
        staying = np.flatnonzero(goes_on)
        if not len(staying):
            break

        if not goes_on.all() or options.beams > 1:
            rows = to_device(parents[staying].ravel())
            state.select(rows, None if goes_on.all() else to_device(staying))
            covered = None if covered is None else covered[rows]
        sentences, totals = sentences[staying], totals[staying]
        history = extended[staying].reshape(-1, position + 2)

    return [sorted(found, key=lambda hypothesis: -hypothesis.score)[: options.n_best] for found in finished]


def coverage_charges(covered: Tensor, options: SearchOptions) -> np.ndarray:
    """[R, S] → [R]"""
    if options.coverage_penalty == "wu":
        by_position = -covered.clamp(1e-20, 1).log()
    else:
        by_position = covered.clamp(min=1) - 1
    return options.beta * by_position.nansum(dim=1).cpu().numpy()
