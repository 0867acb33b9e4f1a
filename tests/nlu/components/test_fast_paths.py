"""Each short cut of the models against its plain version."""

import copy

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from scipy import sparse
from sklearn.feature_extraction.text import TfidfTransformer, TfidfVectorizer
from sklearn.metrics.pairwise import cosine_similarity
from sklearn.svm import SVC
from threadpoolctl import threadpool_info, threadpool_limits

from onmtlite.nlu.learning import linear_svm, training
from onmtlite.nlu.learning.encoders import LstmEncoder, NetworkConfig, TorchEncoder
from onmtlite.nlu.learning.features import FeatureIndex, sentence_blocks, stack, token_blocks
from onmtlite.nlu.learning.inputs import FeatureBlock, InputFeatures
from onmtlite.nlu.learning.kernel_svm import KERNELS, KernelSvm
from onmtlite.nlu.learning.linear_svm import BIAS, FeatureScaler, fit_svm
from onmtlite.nlu.learning.neighbours import Neighbours, VectorNeighbours
from onmtlite.nlu.learning.network import Network
from onmtlite.nlu.learning.numerics import one_blas_thread
from onmtlite.nlu.learning.subtokens import SubtokenSplitter
from onmtlite.nlu.learning.tags import NO_TARGET, TaggedSentences, TaggedSpan, TagScheme
from onmtlite.nlu.message import Features
from tests.nlu.components.pipelines import CHARACTERS, WORDS, processed, trained
from tests.nlu.components.test_crf import LENGTHS, SPANS, brute_force_loss

rng = np.random.default_rng(0)


def random_counts(rows, width):
    return sparse.csr_matrix(np.random.default_rng(rows).poisson(0.4, (rows, width)).astype(np.float32))


def test_the_svm_reaches_the_minimum_of_its_loss(monkeypatch):
    monkeypatch.setattr(linear_svm, "_GROUP_SIZE", 16)
    monkeypatch.setattr(linear_svm, "_MAX_PASSES", 500)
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


def test_the_networks_loss_and_gradients_are_autograds():
    config = NetworkConfig("brnn", {"enc_hid_size": 12, "enc_layers": 1}, 8, 0.5)
    scheme = TagScheme(["a", "b"], {"role": [("a", "x"), ("a", "y")], "group": []}, False)
    inputs = InputFeatures(FeatureIndex(), [FeatureBlock(-1, False, 0, 1.0)])
    with LstmEncoder.training(config, rng, 1) as (width, encoder_weights, encoder):
        network = Network.untrained(config, inputs, scheme, 3, width, encoder_weights, rng)
    for weight in network.weights.values():
        weight[:] = rng.normal(0, 0.4, weight.shape)
    spans = [
        TaggedSpan(first, stop, kind, NO_TARGET if kind else first % 2, NO_TARGET)
        for first, stop, kind in SPANS
    ]
    x, hints, masks = rng.random((10, 8), np.float32), rng.random((4, 3), np.float32), []
    batch = training.SentenceBatch(
        None, None, LENGTHS, np.array([0, 2, NO_TARGET, 1]), hints, scheme.targets(spans, 10)
    )

    def dropout(array):
        masks.append(2 * (rng.random(array.shape) < 0.7).astype(np.float32))
        return masks[-1]

    loss, for_x, gradients = training.loss_and_gradients(network, encoder(), x, batch, dropout)

    weights = {
        name: torch.tensor(own, requires_grad=True) for name, own in (network.weights | {"x": x}).items()
    }
    lstm_weights = {
        name.rpartition(".")[2] + "_reverse" * (".1." in name): weights[name] for name in encoder_weights
    }
    lstm, (first, second, third) = torch.nn.LSTM(8, 6, bidirectional=True), map(torch.tensor, masks)

    def linear(name, rows):
        return F.linear(rows, weights[f"{name}.weight"], weights[f"{name}.bias"])

    def cross_entropy(scores, targets):
        return F.cross_entropy(
            scores, torch.tensor(targets), reduction="sum", label_smoothing=training.LABEL_SMOOTHING
        )

    sentences = [
        torch.func.functional_call(lstm, lstm_weights, own)[0]
        for own in (weights["x"] * first).split([*LENGTHS])
    ]
    intents = linear("intent", torch.stack([own.amax(0) for own in sentences]) * second)
    states, told = torch.cat(sentences) * third, torch.tensor(hints.repeat(LENGTHS, 0)) @ weights["hint"]
    emissions, roles, _ = linear("emission", states + (linear("mix", states) + told).relu()).split(
        scheme.sizes, 1
    )
    plain = training.INTENT_WEIGHT * cross_entropy(intents, batch.intents) + cross_entropy(
        roles, batch.targets[:, 1]
    )
    plain += brute_force_loss(
        emissions, weights["transitions"] + torch.tensor(scheme.forbidden), batch.targets[:, 0]
    )
    (plain / 4).backward()
    assert loss == pytest.approx(plain.item() / 4, rel=1e-5)
    assert weights.keys() - gradients.keys() == {"x", "sparse", "dense"}
    for name, gradient in (gradients | {"x": for_x}).items():
        assert gradient.dtype == np.float32
        np.testing.assert_allclose(gradient, weights[name].grad, atol=1e-5, err_msg=name)


def test_the_toolkits_lstm_shares_its_weights_and_gradients_with_the_one_in_numpy():
    config, x = (
        NetworkConfig("brnn", {"enc_hid_size": 12, "enc_layers": 1}, 8, 0),
        rng.random((10, 8), np.float32),
    )
    for_states, results = rng.random((10, 12), np.float32), []
    with TorchEncoder.training(config, rng, 1) as (_, weights, encoder):
        for weight in weights.values():
            weight *= 2  # as the optimizer changes them
        for own in (encoder(), LstmEncoder(config, weights)):
            (states, backward), gradients = own(x, LENGTHS), {}
            results.append({"x": backward(for_states, gradients), "states": states, **gradients})
    torch.testing.assert_close(*results, atol=1e-5, rtol=1e-5)


def test_sparse_adam_is_adamw_and_its_lazy_rows_are_those_of_a_plain_loop():
    weights = {"sparse": rng.random((6, 4), np.float32), "other": rng.random(5, np.float32)}
    other, table, squares = torch.nn.Parameter(torch.tensor(weights["other"])), weights["sparse"].copy(), 0
    ours, rate, beta = training.SparseAdam(weights), 0.9, training.BETAS[1]
    adamw = torch.optim.AdamW([other], rate, training.BETAS, weight_decay=training.WEIGHT_DECAY)
    for step in range(1, 60):
        rows, whole = rng.choice(5, 2, replace=False), np.zeros_like(table)
        gradients = {"sparse": rng.normal(0, 2, (2, 4)).astype("f"), "other": rng.normal(0, 1, 5).astype("f")}
        clip = min(1, training.MAX_GRADIENT_NORM / np.linalg.norm(np.append(*gradients.values())))
        whole[rows], other.grad = clip * gradients["sparse"], torch.tensor(clip * gradients["other"]).float()
        adamw.step()
        squares = beta * squares + (1 - beta) * (whole**2).mean(axis=1, keepdims=True)
        table = table * (1 - rate * training.WEIGHT_DECAY) - rate * whole / np.sqrt(
            squares / (1 - beta**step) + 1e-18
        )
        ours.update(gradients, rows, rate)
    ours.apply_scale()
    np.testing.assert_allclose(weights["other"], other.detach(), atol=1e-3)
    np.testing.assert_allclose(weights["sparse"], table, atol=1e-3)


def test_nearness_is_the_cosine_to_the_nearest_other_example():
    texts = ["a b c d", "a b e f", "c d e f", "a c e g h"]
    vectorizer = TfidfVectorizer(binary=True, token_pattern=r"\w")
    vectors, words = vectorizer.fit_transform(texts), [dict.fromkeys(text.split(), 1) for text in texts]
    neighbours = Neighbours.of(words, [])
    cosines = (vectorizer.transform(["a d f g"]) @ vectors.T).max()
    excess = neighbours.excess([dict.fromkeys(text, 1) for text in ("adfg", "wxyz", "z")])
    np.testing.assert_allclose(excess, [cosines - neighbours.usual, -0.5 - neighbours.usual, 0], atol=1e-6)
    others = ((vectors @ vectors.T).toarray() - np.eye(4)).max(axis=1)
    np.testing.assert_allclose(neighbours._nearness(words[:3], np.arange(3)), others[:3], atol=1e-6)


def test_nearness_by_vectors_is_the_nearest_cosine_beyond_the_mean_one():
    examples, messages = (np.random.default_rng(size).normal(0.5, 1, (size, 12)) for size in (40, 3))
    neighbours, among = VectorNeighbours.of([random_counts(40, 4), examples]), cosine_similarity(examples)
    others, plain = (
        (own.max(axis=1) - among.mean()) / (1 - among.mean())
        for own in (among - np.eye(40), cosine_similarity(messages, examples))
    )
    assert neighbours.usual == pytest.approx(np.quantile(others, 0.1), abs=1e-3)
    np.testing.assert_allclose(neighbours.excess([messages]), plain - neighbours.usual, atol=1e-3)


def test_a_batchs_features_are_its_messages_own_in_any_selection():
    interpreter = trained(
        [*WORDS, "LexicalSyntacticFeaturizer", "RegexFeaturizer"], lookup={"city": ["Lima"]}
    )
    texts = ["fly to Lima", "hello", "will it rain"]
    together, alone = list(interpreter.process(texts)), [processed(interpreter, text) for text in texts]
    plain = [copy.deepcopy(message) for message in alone]
    assert {type(features) for features in plain[0].features} == {Features}
    for chosen in ([0, 1, 2], [2, 0], [1]):
        for blocks in (token_blocks, sentence_blocks):
            results = [blocks([own[number] for number in chosen]) for own in (together, alone, plain)]
            for others in results[:2]:
                np.testing.assert_equal(*([block.toarray() for block in own] for own in (others, results[2])))


def test_embedding_one_sentence_agrees_with_the_training_matrices():
    message = processed(trained([*WORDS, CHARACTERS]), "fly to Oslo5 + Lima")
    message.features.insert(1, Features("dense", rng.random((len(message.tokens), 3), np.float32)))
    subtokens, tokens = (
        SubtokenSplitter(boundaries={"letter digit"}, symbols={"+"}).split(message),
        token_blocks([message]),
    )
    assert [subtoken.token for subtoken in subtokens] == [0, 1, 2, 2, -1, 3]
    data = TaggedSentences([subtokens], [len(message.tokens)], tokens, [0, 1, 2], [[]], None, 0, None)
    inputs = InputFeatures.fit(data, None)
    matrices = inputs.matrices(data)
    weights = [rng.random((matrix.shape[1], 4), np.float32) for matrix in matrices]
    plain = sum(matrix @ weight for matrix, weight in zip(matrices, weights, strict=True))
    np.testing.assert_allclose(inputs.embed(data, *weights), plain, rtol=1e-5)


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
