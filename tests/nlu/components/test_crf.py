"""The CRF against enumerating every sequence of tags."""

from itertools import pairwise, product

import numpy as np
import pytest
import torch
from scipy.sparse import csr_matrix

from onmtlite.nlu.learning import linear_crf
from onmtlite.nlu.learning.crf import Crf
from onmtlite.nlu.learning.tags import NO_TARGET, TaggedSpan, TagScheme

LENGTHS = np.array([3, 1, 4, 2])
SPANS = [(0, 2, 1), (3, 4, 0), (4, 7, 0), (7, 8, 0)]


@pytest.fixture(params=[True, False], ids=["BILOU", "BIO"])
def scheme(request):
    return TagScheme(["a", "b"], {"role": [], "group": []}, request.param)


@pytest.fixture
def scores(scheme):
    rng = np.random.default_rng(0)
    emissions = 2 * rng.normal(size=(LENGTHS.sum(), scheme.tag_count))
    return emissions, rng.normal(size=scheme.forbidden.shape) + scheme.forbidden


def path_scores(emissions, transitions, paths):
    paths = torch.as_tensor(paths)
    edged = torch.nn.functional.pad(paths, (1, 1), value=emissions.shape[1])
    return emissions[torch.arange(len(emissions)), paths].sum(1) + transitions[
        edged[:, :-1], edged[:, 1:]
    ].sum(1)


def all_paths(emissions):
    return np.array(list(product(range(emissions.shape[1]), repeat=len(emissions))))


def brute_force_loss(emissions, transitions, tags):
    sequences = zip(emissions.split(LENGTHS.tolist()), np.split(tags, LENGTHS.cumsum()[:-1]), strict=True)
    return sum(
        path_scores(own, transitions, all_paths(own)).logsumexp(0)
        - path_scores(own, transitions, right[None])[0]
        for own, right in sequences
    )


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-9), (np.float32, 1e-5)])
def test_loss_and_gradients_agree_with_brute_force(scheme, scores, dtype, tolerance):
    tags = scheme.targets([TaggedSpan(*span, NO_TARGET, NO_TARGET) for span in SPANS], LENGTHS.sum())[:, 0]
    emissions, transitions = (torch.tensor(own, requires_grad=True) for own in scores)
    plain = brute_force_loss(emissions, transitions, tags)
    plain.backward()
    loss, for_emissions, for_transitions = Crf(scores[1], dtype).loss(scores[0], LENGTHS, tags)
    assert np.isfinite(loss)
    assert loss == pytest.approx(plain.item())
    np.testing.assert_allclose(for_emissions, emissions.grad, atol=tolerance)
    np.testing.assert_allclose(for_transitions, transitions.grad, atol=tolerance)


@pytest.mark.parametrize("sharpness", [0.1, 1, 5])
def test_decoding_finds_the_best_paths_whether_or_not_they_are_sure(scores, sharpness):
    emissions, transitions, wanted = sharpness * scores[0], scores[1], []
    for own in np.split(emissions, LENGTHS.cumsum()[:-1]):
        paths = all_paths(own)
        wanted += paths[path_scores(torch.tensor(own), torch.tensor(transitions), paths).argmax()].tolist()
    assert Crf(transitions).decode(emissions, LENGTHS)[0].tolist() == wanted


def test_the_allowed_paths_are_exactly_those_that_spans_give(scheme):
    def taggings(first, length):
        if first == length:
            yield []
            return
        yield from taggings(first + 1, length)
        for stop, kind in product(range(first + 1, length + 1), range(2)):
            yield from ([TaggedSpan(first, stop, kind, 0, 0), *rest] for rest in taggings(stop, length))

    wanted = {tuple(scheme.targets(spans, 3)[:, 0]) for spans in taggings(0, 3)}
    paths = product(range(scheme.tag_count), repeat=3)
    assert {
        path for path in paths if not any(scheme.forbidden[move] for move in pairwise((-1, *path, -1)))
    } == wanted


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_long_sequences_with_extreme_scores_stay_finite(scheme, dtype):
    emissions = 1000 * np.random.default_rng(0).normal(size=(2000, scheme.tag_count)).astype(np.float32)
    posterior = Crf(scheme.forbidden, dtype).posterior(emissions, np.array([2000]))
    assert np.isfinite(posterior.log_partition)
    np.testing.assert_allclose(posterior.marginals.sum(axis=1), 1, rtol=1000 * np.finfo(dtype).eps)


@pytest.mark.parametrize("shares", [False, True])
def test_the_linear_crf_s_chunked_likelihood_agrees_with_brute_force(shares):
    rng, scheme = (
        np.random.default_rng(0),
        TagScheme(["a", "b"], {"role": [("a", "x"), ("a", "y")], "group": []}, False),
    )
    spans = [
        TaggedSpan(first, stop, kind, NO_TARGET if kind else first % 2, NO_TARGET)
        for first, stop, kind in SPANS
    ]
    features, targets = (
        rng.poisson(0.3, (LENGTHS.sum(), 12)).astype(np.float32),
        scheme.targets(spans, LENGTHS.sum()),
    )
    likelihood = linear_crf.CrfLikelihood(
        linear_crf.CrfExamples(csr_matrix(features), targets, LENGTHS), scheme, 3, shares
    )
    vector = torch.tensor(rng.normal(size=likelihood.size), dtype=torch.float32, requires_grad=True)

    seen = likelihood.seen.tocoo()
    weights = torch.zeros(seen.shape).index_put(
        (torch.tensor(seen.row), torch.tensor(seen.col)), vector[: seen.nnz]
    )
    transitions = vector[seen.nnz :].view(scheme.forbidden.shape) + torch.tensor(scheme.forbidden)
    emissions, roles, shared = (torch.tensor(features) @ weights).tensor_split([5, 7], dim=1)
    if shares:  # the tags are outside, and begin and inside for each type
        types, places = shared.split(2, dim=1)
        emissions = emissions + torch.nn.functional.pad(
            (types[:, :, None] + places[:, None]).flatten(1), (1, 0)
        )
    plain = brute_force_loss(emissions, transitions, targets[:, 0])
    plain += torch.nn.functional.cross_entropy(roles, torch.tensor(targets[:, 1]), reduction="sum")
    plain.backward()

    loss, gradient = likelihood(vector.detach().numpy())
    assert loss == pytest.approx(plain.item(), rel=1e-5)
    np.testing.assert_allclose(gradient, vector.grad, atol=1e-4)
