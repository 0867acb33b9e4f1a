"""Batched beam search. With one beam it is greedy search."""

import numpy as np
import torch

from onmtlite.batch import Packed
from onmtlite.search.base import Hypothesis, Scorer, SearchOptions
from onmtlite.search.top_k import top_k
from onmtlite.vocab import BOS, EOS


@torch.inference_mode()
def beam_search(scorer: Scorer, src: Packed, options: SearchOptions) -> list[list[Hypothesis]]:
    """Up to `n_best` hypotheses for each sentence, best first.

    A sentence leaves the batch once its top hypothesis and `n_best` in all have ended, or at its length cap.
    The model's work stays on its device; the few numbers that steer the search are kept on the host.
    """
    to_device = src.layout.tensor
    finished: list[list[Hypothesis]] = [[] for _ in range(src.layout.sequences)]
    sentences = np.arange(src.layout.sequences)  # [B]: those still in the batch
    caps = options.length_caps(src)
    totals = np.zeros((len(sentences), 1), np.float32)  # [B, beams]; all beams start from one row
    history = np.full((len(sentences), 1), BOS)  # [R, position + 1]
    top_has_ended = np.zeros(len(sentences), bool)
    state = scorer.start(src)

    for position in range(caps.max()):
        log_probs = options.ban_tokens(scorer.step(to_device(history[:, -1]), position, state), position)
        vocab_size, rows_each = log_probs.shape[1], totals.shape[1]
        candidates = log_probs.add_(to_device(totals).view(-1, 1)).view(len(sentences), -1)  # [B, beams × V]
        totals, choices = (
            x.cpu().numpy() for x in top_k(candidates, min(options.beams, candidates.shape[1]))
        )
        parents = choices // vocab_size + np.arange(len(sentences))[:, None] * rows_each  # [B, beams]
        tokens = choices % vocab_size
        extended = np.concatenate([history[parents], tokens[..., None]], axis=2)  # [B, beams, position + 2]

        ends = np.isfinite(totals) & ((tokens == EOS) | (caps[sentences, None] == position + 1))
        for row, beam in zip(*ends.nonzero(), strict=True):
            ids, total = extended[row, beam, 1:].tolist(), float(totals[row, beam])
            finished[sentences[row]].append(Hypothesis.ending(ids, total, options))
        totals = np.where(ends, -np.inf, totals).astype(np.float32)
        top_has_ended[sentences] |= ends[:, 0]
        has_enough = np.array([len(finished[sentence]) >= options.n_best for sentence in sentences])
        staying = np.flatnonzero(np.isfinite(totals).any(axis=1) & ~(top_has_ended[sentences] & has_enough))
        if not len(staying):
            break

        some_leave = len(staying) < len(sentences)
        if some_leave or options.beams > 1:
            state.select(to_device(parents[staying].ravel()), to_device(staying) if some_leave else None)
        sentences, totals, history = (
            sentences[staying],
            totals[staying],
            extended[staying].reshape(-1, position + 2),
        )

    return [sorted(found, key=lambda hypothesis: -hypothesis.score)[: options.n_best] for found in finished]
