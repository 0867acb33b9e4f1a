"""Minimum Bayes risk decoding, and the sampling that feeds it."""

import numpy as np
import pytest
import torch
from sacrebleu import sentence_chrf

from onmtlite.inference.mbr import rank_by_agreement
from onmtlite.search.base import Request, SearchOptions
from onmtlite.search.choosing import Sampler
from tests.helpers import refused, run, write_lines
from tests.inference.checkpoints import translate


def mean_chrf(text, others):
    return np.mean([sentence_chrf(text, [other]).score for other in others])


def test_ranking_agrees_with_sacrebleu():
    texts = ["Eine Katze.", "Ein Hund läuft.", "", "Ein Hund rennt schnell.", "Ein Hund läuft."]
    ranked = rank_by_agreement(texts)
    assert [place for place, _ in ranked] == [1, 3, 0, 2]
    assert [chrf for _, chrf in ranked] == pytest.approx([mean_chrf(texts[n], texts) for n, _ in ranked])


@pytest.mark.parametrize("topk", [1, 4])
@pytest.mark.parametrize("engine", ["native", "ctranslate2"])
def test_it_picks_the_candidate_that_agrees_most(engine, topk, half_trained):
    write_lines("src", ["a b c d e f", "", "h g a a b"])
    command = f"-model {half_trained} -src src -engine {engine} -random_sampling_topk {topk} -seed 3"
    samples, chosen = translate(f"{command} -n_best 8"), translate(f"{command} -mbr 8 -with_score")
    assert chosen[1].startswith("\t")
    for line in (0, 2):
        candidates, (text, score) = samples[8 * line : 8 * line + 8], chosen[line].split("\t")
        assert len(set(candidates)) > 1 and text in candidates
        assert float(score) == pytest.approx(
            max(mean_chrf(each, candidates) for each in candidates), abs=1e-3
        )


@pytest.mark.parametrize("engine", ["native", "ctranslate2"])
def test_it_samples_by_default_and_a_seed_repeats_it(engine, toy, half_trained):
    command = f"-model {half_trained} -src {toy}/test.src -engine {engine} -mbr 4 -n_best 2 -seed"
    first = translate(f"{command} 1")
    assert len(first) == 80
    assert first == translate(f"{command} 1") != translate(f"{command} 2")


def test_options_that_it_overrides_are_reported(half_trained):
    write_lines("src", ["a b"])
    command = f"translate -model {half_trained} -src src -mbr 4"
    assert "no effect: -beam_size" in run(f"{command} -beam_size 3")
    assert "-n_best 5" in refused(f"{command} -n_best 5")


@pytest.mark.parametrize(("epsilon", "expected"), [(0.1, [0, 0.5, 0.3, 0, 0.15]), (0.6, [0, 1, 0, 0, 0])])
def test_epsilon_sampling_drops_unlikely_tokens(epsilon, expected):
    options = SearchOptions(random_sampling_epsilon=epsilon, beam_size=4000, seed=0)
    log_probs = torch.tensor([[0.01, 0.5, 0.3, 0.04, 0.15]]).log()
    *_, tokens = Sampler(options, [Request()]).choose(log_probs, np.zeros((1, 1)), np.array([0]))
    shares = np.bincount(tokens.ravel(), minlength=5) / tokens.size
    assert shares == pytest.approx(np.array(expected) / sum(expected), rel=0.1)
