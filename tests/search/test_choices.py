"""Sampling, blocking, prefixes and coverage penalties, on a scorer whose answers are known."""

import math
from collections import Counter
from itertools import groupby, product

import pytest
import torch

from onmtlite.batch import Layout
from onmtlite.inference.ctc import CtcPrefixScorer
from onmtlite.search.base import Request, SearchOptions
from onmtlite.search.beam import beam_search
from onmtlite.vocab import SpecialIds
from tests.helpers import CPU, source_of

EOS, PAD = SpecialIds().eos, SpecialIds().pad


class Fixed:
    """The same probabilities for 4, 5, 6 and 7 at each step. After a 5 it attends to the second position."""

    specials = SpecialIds()

    def start(self, src, attention):
        self.wants_attention = attention
        return self

    def select(self, rows, sentences):
        pass

    def step(self, tokens, position, state):
        attention = torch.where(tokens[:, None] == 5, torch.tensor([0.1, 0.9]), torch.tensor([0.9, 0.1]))
        log_probs = torch.tensor([0, 0, 0, 0, 0.5, 0.3, 0.15, 0.05]).log().repeat(len(tokens), 1)
        return log_probs, attention if self.wants_attention else None


def search(requests=(), sentences=1, **options):
    return beam_search(Fixed(), source_of([[4, 4]] * sentences), SearchOptions(**options), requests)


@pytest.mark.parametrize(
    ("options", "weights"),
    [
        ({"random_sampling_topk": -1}, [0.5, 0.3, 0.15, 0.05]),
        ({"random_sampling_topk": 2}, [0.5, 0.3, 0, 0]),
        ({"random_sampling_topp": 0.85}, [0.5, 0.3, 0.15, 0]),
        ({"random_sampling_topk": 3, "random_sampling_topp": 0.6}, [0.5, 0.3, 0, 0]),
        ({"random_sampling_topk": -1, "random_sampling_temp": 0.5}, [0.25, 0.09, 0.0225, 0.0025]),
    ],
)
def test_samples_follow_their_distribution(options, weights):
    (samples,) = search(beam_size=400, n_best=400, max_length=10, seed=1, **options)
    counts = Counter(token for sample in samples for token in sample.ids)
    assert [counts[token] / 4000 for token in range(4, 8)] == pytest.approx(
        [w / sum(weights) for w in weights], abs=0.025
    )
    assert set(counts) == {4 + n for n, weight in enumerate(weights) if weight}
    assert samples[0].log_prob == pytest.approx(
        sum(math.log([0.5, 0.3, 0.15, 0.05][t - 4]) for t in samples[0].ids)
    )


def test_samples_depend_on_the_seed_and_the_line_alone():
    def sample(numbers, seed=1):
        found = search(
            [Request(n) for n in numbers],
            len(numbers),
            random_sampling_topk=-1,
            beam_size=1,
            max_length=20,
            seed=seed,
        )
        return [hypotheses[0].ids for hypotheses in found]

    assert sample([1, 2])[1] == sample([2])[0] != sample([1])[0] != sample([1], seed=2)[0]


@pytest.mark.parametrize(
    ("size", "repeatable", "expected"),
    [
        (1, (), [4, 5, 6, 7]),
        (2, (), [4, 4, 5, 4, 6, 4]),
        (3, (), [4, 4, 4, 5, 4, 4]),
        (2, (5,), [4, 4, 5, 4, 5, 4]),
    ],
)
def test_blocking_bans_only_the_token_that_would_repeat(size, repeatable, expected):
    ((best,),) = search(
        [Request(repeatable=repeatable)], beam_size=1, block_ngram_repeat=size, max_length=len(expected)
    )
    assert best.ids == expected


def test_blocking_leaves_the_whole_beam_alive():
    (found,) = search(beam_size=2, n_best=2, block_ngram_repeat=2, max_length=6)
    assert [len(set(zip(each.ids, each.ids[1:], strict=False))) for each in found] == [5, 5]


def test_prefixes_are_forced_whatever_else_is_banned():
    found = search(
        [Request(prefix=(7, 7, 7)), Request(), Request(prefix=(0,))],
        3,
        max_length=4,
        block_ngram_repeat=2,
        beam_size=1,
    )
    assert [best.ids for (best,) in found] == [[7, 7, 7, 4], [4, 4, 5, 4], [0, 4, 4, 5]]


@pytest.mark.parametrize(("penalty", "charge"), [("wu", -math.log(0.3)), ("summary", 1.7)])
def test_coverage_penalties(penalty, charge):
    options = {"coverage_penalty": penalty, "beta": 2, "max_length": 3, "length_penalty": "none"}
    ((greedy,),) = search(beam_size=1, **options)
    assert (greedy.ids, greedy.score) == ([4, 4, 4], pytest.approx(3 * math.log(0.5) - 2 * charge))
    assert 5 in search(beam_size=9, **options)[0][0].ids[:2]


def test_a_stepwise_penalty_steers_the_beam():
    options = {"coverage_penalty": "summary", "beta": 2, "max_length": 6, "beam_size": 2}
    ((final,),), ((steered,),) = search(**options), search(**options, stepwise_penalty=True)
    assert steered.score >= final.score
    assert steered.log_prob == pytest.approx(sum(math.log({4: 0.5, 5: 0.3}[token]) for token in steered.ids))
    assert [each.ids.count(5) for each in search(**options, n_best=2, stepwise_penalty=True)[0]] != [
        each.ids.count(5) for each in search(**options, n_best=2)[0]
    ]


def test_ctc_prefix_scores_equal_sums_over_all_paths():
    logits, layout, tokens = torch.randn(7, 6).double(), Layout([3, 4], CPU), [PAD, 4, 5]
    logits[:, [0, 2, EOS]] = -200
    scorer, prefix, so_far = CtcPrefixScorer(logits, layout, SpecialIds()), [], torch.zeros(2, 1)
    for position, token in enumerate([2, 4, 4]):
        prefix += [token] * bool(position)
        totals = so_far + scorer.step(torch.tensor([token, token]), position)
        for row, probs in enumerate(logits.softmax(dim=1).split([3, 4])):
            expected = Counter()
            for path in product(tokens, repeat=len(probs)):
                output = [*(token for token, _ in groupby(path) if token != PAD), EOS]
                if output[: len(prefix)] == prefix:
                    expected[output[len(prefix)]] += math.prod(
                        probs[n, token].item() for n, token in enumerate(path)
                    )
            assert totals[row, [EOS, 4, 5]].exp().tolist() == pytest.approx(
                [expected[t] for t in (EOS, 4, 5)], abs=1e-9
            )
        so_far = totals[:, 4:5]
