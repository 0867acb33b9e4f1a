"""Each short cut of the models against its plain version."""

import numpy as np
import pytest
import torch
from scipy import sparse
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.svm import SVC
from threadpoolctl import threadpool_info, threadpool_limits

from onmtlite.nlu.learning.features import FeatureIndex, stack, token_blocks
from onmtlite.nlu.learning.inputs import InputFeatures
from onmtlite.nlu.learning.kernel_svm import KERNELS, KernelSvm
from onmtlite.nlu.learning.linear_svm import BIAS, FeatureScaler, fit_svm
from onmtlite.nlu.learning.network import JointNetwork, SentenceBatch, _SparseMatmul
from onmtlite.nlu.learning.neural_model import NetworkConfig, NeuralModel
from onmtlite.nlu.learning.numerics import one_blas_thread
from onmtlite.nlu.learning.subtokens import SubtokenSplitter
from onmtlite.nlu.learning.tags import TaggedSentences, TagScheme
from onmtlite.nlu.message import Features
from tests.nlu.components.pipelines import CHARACTERS, WORDS, processed, trained

rng = np.random.default_rng(0)


def random_counts(rows, width):
    return sparse.csr_matrix(np.random.default_rng(rows).poisson(0.4, (rows, width)).astype(np.float32))


def test_the_svm_reaches_the_minimum_of_its_loss():
    blocks = [random_counts(40, 30), rng.normal(size=(40, 5)).astype(np.float32)]
    labels, cost = np.arange(40) % 3, 0.7
    weights = torch.tensor(np.vstack(fit_svm(blocks, labels, 3, cost, tolerance=1e-4)), requires_grad=True)
    features = torch.tensor(np.hstack([blocks[0].toarray(), blocks[1]]))
    signs = 2 * torch.eye(3)[labels] - 1
    loss = weights.square().sum() / 2 + cost * (1 - signs * (features @ weights + BIAS)).relu().square().sum()
    assert torch.autograd.grad(loss, weights)[0].abs().max() < 0.01


def test_weighting_is_sublinear_tf_idf():
    counts = random_counts(30, 6)
    (weighted,) = FeatureScaler.fit([counts])([counts])
    plain = TfidfTransformer(sublinear_tf=True).fit_transform(counts)
    np.testing.assert_allclose(weighted.toarray(), plain.toarray(), atol=1e-6)


def test_stacking_agrees_with_scipy():
    matrices = [random_counts(rows, 4) for rows in (3, 1, 5)]
    np.testing.assert_equal(stack(matrices).toarray(), sparse.vstack(matrices).toarray())


def test_the_sparse_matmul_has_the_dense_one_s_gradient():
    features, weight = random_counts(6, 9), torch.randn(9, 4, requires_grad=True)
    fast, plain = _SparseMatmul.apply(weight, features), torch.tensor(features.toarray()) @ weight
    torch.testing.assert_close(fast, plain)
    torch.testing.assert_close(*(torch.autograd.grad(own.square().sum(), weight) for own in (fast, plain)))


@pytest.mark.parametrize(
    ("encoder", "options"),
    [("brnn", {"enc_layers": 1}), ("brnn", {"enc_layers": 2}), ("brnn", {"rnn_type": "GRU"}), ("cnn", {})],
)
def test_the_stored_network_agrees_with_the_trained_one(encoder, options):
    config = NetworkConfig(encoder, {"enc_hid_size": 12, **options}, 8, 0.2)
    scheme = TagScheme(["a"], {"role": [("a", "x"), ("a", None)], "group": []}, True)
    network = JointNetwork(config, 9, 0, 3, scheme).eval()
    for weight in network.parameters():
        torch.nn.init.normal_(weight, std=0.4)
    features, hints = random_counts(7, 9), rng.random((2, 3), np.float32)
    with torch.no_grad():
        intents, subtokens = network(
            SentenceBatch(features, np.zeros((7, 0), "f"), np.array([2, 5]), None, hints, None)
        )
    weights = {name: weight.numpy() for name, weight in network.state_dict().items()}
    stored = NeuralModel(config, None, scheme, weights)
    for number, rows in enumerate([slice(0, 2), slice(2, 7)]):
        states = stored.encoder(features[rows] @ weights["sparse"])
        np.testing.assert_allclose(stored.intent_scores(states), intents[number], atol=1e-4)
        np.testing.assert_allclose(stored.tag_scores(states, hints[number]), subtokens[rows], atol=1e-4)


def test_embedding_one_sentence_agrees_with_the_training_matrices():
    message = processed(trained([*WORDS, CHARACTERS]), "fly to Oslo5 + Lima")
    message.features.insert(1, Features("dense", rng.random((len(message.tokens), 3), np.float32)))
    subtokens, tokens = (
        SubtokenSplitter(boundaries={"letter digit"}, symbols={"+"}).split(message),
        token_blocks([message]),
    )
    assert [subtoken.token for subtoken in subtokens] == [0, 1, 2, 2, -1, 3]
    data = TaggedSentences([subtokens], [[]], [len(message.tokens)], None, 0, None, tokens, [0, 1, 2])
    inputs = InputFeatures.fit(data, None)
    matrices = inputs.matrices(data)
    weights = [rng.random((matrix.shape[1], 4), np.float32) for matrix in matrices]
    plain = sum(matrix @ weight for matrix, weight in zip(matrices, weights, strict=True))
    np.testing.assert_allclose(inputs.embed(subtokens, tokens, *weights), plain, rtol=1e-5)


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("label_count", [2, 4])
@pytest.mark.parametrize("form", [np.array, sparse.csr_matrix])
def test_a_stored_svc_decides_as_scikit_learn_s(kernel, label_count, form):
    features, labels = form(rng.normal(size=(40, 5))), np.arange(40) % label_count
    svc = SVC(kernel=kernel, gamma=0.3, decision_function_shape="ovo").fit(features, labels)
    pairwise_margins = KernelSvm.of(svc).pairwise_margins(features)
    ours = (
        pairwise_margins[:, 1, 0]
        if label_count == 2
        else pairwise_margins[:, *np.triu_indices(label_count, 1)]
    )
    np.testing.assert_allclose(ours, svc.decision_function(features), atol=1e-8)


@pytest.mark.parametrize("rows", [["ab", "", "x", "ccda", ""], [""], ["x"]])
def test_a_matmul_by_names_is_that_of_their_counts(rows):
    columns, weights = FeatureIndex("abcd"), random_counts(4, 7)
    for own in (weights, weights.toarray()):
        np.testing.assert_allclose(columns.matmul(rows, own), (columns.count(rows) @ weights).toarray())


def test_one_messages_weighted_matmul_is_that_of_the_weighted_blocks():
    blocks = [random_counts(9, 3), rng.normal(size=(9, 4)).astype(np.float32)]
    scaler, weights = FeatureScaler.fit(blocks), [rng.normal(size=(width, 2)) for width in (3, 4)]
    plain = sum(block @ own for block, own in zip(scaler(blocks), weights, strict=True))
    fast = [scaler.matmul([block[row : row + 1] for block in blocks], weights) for row in range(9)]
    np.testing.assert_allclose(fast, plain, atol=1e-5)


def test_parsing_gives_the_callers_threads_back():
    def threads():
        return {own["num_threads"] for own in threadpool_info() if "numpy" in own["filepath"]}

    with threadpool_limits(2, "blas"):
        before = threads()
        with one_blas_thread:
            with one_blas_thread:
                pass
            assert threads() <= {1}
        assert threads() == before
