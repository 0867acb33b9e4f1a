from itertools import product

import pytest
import torch

from onmtlite.inference.scorer import ModelScorer
from onmtlite.search.base import Request, SearchOptions
from onmtlite.search.beam import beam_search
from onmtlite.vocab import Vocab
from tests.helpers import TRANSFORMER, batch_of, source_of, tiny_model

VOCAB = Vocab("ab")
EOS, UNK = VOCAB.specials.eos, VOCAB.specials.unk
WORDS = [UNK, 4, 5]
SOURCES = [[4, 5, 4], [5], [5, 5, 4, 4, 0]]
both_kinds = pytest.mark.parametrize("architecture", [TRANSFORMER, {}], ids=["transformer", "rnn"])


def search(model, sources=SOURCES, **options):
    return beam_search(ModelScorer(model), source_of(sources), SearchOptions(**options))


@torch.no_grad()
def log_probs(model, source, outputs):
    """From the whole-target pass, which shares no cache with search."""
    batch = batch_of([(source, [token for token in output if token != EOS]) for output in outputs])
    padded = batch.tgt_in.layout.pad(model.score(batch)[0][:, None])
    return [row[: len(output)].sum().item() for row, output in zip(padded, outputs, strict=True)]


def ranked(model, source, outputs, divisor=lambda length: 1):
    """Scores and outputs, best first."""
    pairs = zip(log_probs(model, source, outputs), outputs, strict=True)
    return sorted(((total / divisor(len(output) + 1), output) for total, output in pairs), reverse=True)


def exhaustive(model, source, cap, divisor):
    ended = [[*words, EOS] for length in range(cap) for words in product(WORDS, repeat=length)]
    outputs = [*ended, *map(list, product(WORDS, repeat=cap))]
    scored = ranked(model, source, outputs, divisor)
    return [(score, [token for token in output if token != EOS]) for score, output in scored]


@both_kinds
@pytest.mark.parametrize(
    ("penalty", "divisor"),
    [
        ({"length_penalty": "none"}, lambda length: 1),
        ({}, lambda length: length),
        ({"length_penalty": "avg", "alpha": 0.5}, lambda length: length**0.5),
        ({"length_penalty": "wu"}, lambda length: 1),
        ({"length_penalty": "wu", "alpha": 0.7}, lambda length: ((5 + length) / 6) ** 0.7),
    ],
)
def test_a_wide_enough_beam_ranks_all_outputs_as_exhaustive_search_does(architecture, penalty, divisor):
    model = tiny_model(VOCAB, **architecture).eval()
    found = search(model, beam_size=40, n_best=40, max_length=3, **penalty)
    for source, hypotheses in zip(SOURCES, found, strict=True):
        scores, outputs = zip(*exhaustive(model, source, 3, divisor), strict=True)
        assert [hypothesis.ids for hypothesis in hypotheses] == list(outputs)
        assert [hypothesis.score for hypothesis in hypotheses] == pytest.approx(scores, abs=1e-4)


@both_kinds
@pytest.mark.parametrize("seed", range(3))
def test_stopping_early_loses_nothing_without_a_length_penalty(architecture, seed):
    model = tiny_model(VOCAB, seed, **architecture).eval()
    found = search(model, beam_size=150, min_length=2, max_length=4, length_penalty="none")
    for source, (best,) in zip(SOURCES, found, strict=True):
        assert best.ids == next(ids for _, ids in exhaustive(model, source, 4, lambda _: 1) if len(ids) >= 2)


def plain_beam_search(model, source, beam_size, n_best, cap):
    live, finished, top_has_ended = [[]], [], False
    for length in range(1, cap + 1):
        grown = [[*prefix, token] for prefix in live for token in [*WORDS, EOS]]
        kept = [output for _, output in ranked(model, source, grown)[:beam_size]]
        finished += [output for output in kept if output[-1] == EOS or length == cap]
        live = [output for output in kept if output[-1] != EOS]
        top_has_ended |= kept[0][-1] == EOS
        if not live or (top_has_ended and len(finished) >= n_best):
            break
    best = ranked(model, source, finished, lambda length: length)[:n_best]
    return [[token for token in output if token != EOS] for _, output in best]


@both_kinds
@pytest.mark.parametrize(("beam_size", "n_best"), [(1, 1), (2, 1), (3, 2)])
@pytest.mark.parametrize("seed", range(3))
def test_narrow_beams_equal_a_plain_search_of_each_sentence(architecture, beam_size, n_best, seed):
    model = tiny_model(VOCAB, seed, **architecture).eval()
    found = search(model, beam_size=beam_size, n_best=n_best, max_length=6)
    expected = [plain_beam_search(model, source, beam_size, n_best, 6) for source in SOURCES]
    assert [[hypothesis.ids for hypothesis in hypotheses] for hypotheses in found] == expected


@torch.no_grad()
def test_the_ratio_cap_is_each_sentences_own_and_finished_sentences_leave_the_batch():
    class CountsRows(ModelScorer):
        def step(self, tokens, position, state):
            rows.append(len(tokens))
            return super().step(tokens, position, state)

    model, rows = tiny_model(VOCAB).eval(), []
    model.generator.projection.bias[EOS] = -100
    found = beam_search(CountsRows(model), source_of(SOURCES), SearchOptions(beam_size=2, max_length_ratio=1))
    assert [(len(best.ids), best.was_cut) for (best,) in found] == [(8, True), (6, True), (10, True)]
    assert rows == [3, 6, 6, 6, 6, 6, 4, 4, 2, 2]


@torch.no_grad()
def test_min_length_and_the_ban_on_unknown_words():
    model = tiny_model(VOCAB).eval()
    model.generator.projection.bias[[EOS, UNK]] = torch.tensor([30.0, 20.0])
    assert search(model, min_length=2)[0][0].ids == [UNK, UNK]
    assert set(search(model, min_length=2, ban_unk_token=True)[0][0].ids) <= {4, 5}


def test_the_length_ratio_leaves_room_for_a_forced_prefix():
    options, prefix = SearchOptions(max_length_ratio=2), [5, 6, 7, 8] * 4
    [[best]] = beam_search(
        ModelScorer(tiny_model().eval()), source_of([[4, 5]]), options, [Request(0, tuple(prefix))]
    )
    assert best.ids[:16] == prefix
