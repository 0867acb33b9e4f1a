import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from onmtlite.models.generators.fused_loss import fused_loss
from onmtlite.models.layers.matmul import weight_gradient
from tests.graphs import take_gpu_branches, without_waiting
from tests.helpers import assert_same_gradients, batch_of, random_pairs, tiny_model


@pytest.mark.parametrize("smoothing", [0.0, 0.1])
@pytest.mark.parametrize(
    ("rows", "width", "words", "chunk"),
    [
        (23, 8, 11, 7),
        (23, 8, 11, 1),
        (23, 8, 11, 0),
        (150, 64, 2001, 64),
    ],  # the last is large enough for oneDNN
)
def test_fused_loss_and_its_gradients_equal_plain_cross_entropy(rows, width, words, chunk, smoothing):
    inputs = [
        (torch.randn(shape) / 2).requires_grad_() for shape in ((rows, width), (words, width), (words,))
    ]
    logits = F.linear(*inputs)
    target = torch.where(torch.arange(rows) % 3 == 0, logits.argmax(dim=1), torch.randint(words, (rows,)))
    fused = fused_loss(*inputs, target, smoothing, chunk)

    plain = F.cross_entropy(logits, target, label_smoothing=smoothing, reduction="sum")
    assert_same_gradients(fused.total, plain, inputs, atol=1e-4, rtol=1e-4)
    assert_close(fused.log_probs, -F.cross_entropy(logits, target, reduction="none"))
    assert torch.equal(fused.log_probs == fused.best_log_probs, logits.argmax(dim=1) == target)


def test_smoothing_changes_the_training_loss_but_not_the_reported_one():
    batch = batch_of(random_pairs())
    plain, smoothed = tiny_model()(batch), tiny_model(label_smoothing=0.3)(batch)
    assert_close(smoothed.cross_entropy, plain.total)
    assert not torch.isclose(smoothed.total, plain.total)


def test_a_target_whose_probability_underflows_keeps_its_loss():
    loss = fused_loss(torch.tensor([[500.0]]), torch.tensor([[1.0], [-1.0]]), None, torch.tensor([1]))
    assert (loss.total, loss.best_log_probs) == (1000, 0)


def test_tied_embeddings_get_the_dense_gradient_with_or_without_the_output_layer():
    sparse, dense = (tiny_model(share_embeddings=True, share_decoder_embeddings=True) for _ in range(2))
    dense.src_embeddings._is_sparse = dense.tgt_embeddings._is_sparse = False
    batch = batch_of(random_pairs())
    for loss in (lambda model: model.encode(batch.src).states.sum(), lambda model: model(batch).total):
        for model in (sparse, dense):
            model.zero_grad()
            loss(model).backward()
        assert_close(sparse.tgt_embeddings.words.weight.grad, dense.tgt_embeddings.words.weight.grad)


def test_the_rows_of_tied_embeddings_are_added_to_the_output_layers_gradient_in_place(monkeypatch):
    model, made = tiny_model(share_embeddings=True, share_decoder_embeddings=True), []

    def noted(*arguments):
        made.append((gradient := weight_gradient(*arguments)).data_ptr())
        return gradient

    monkeypatch.setattr("onmtlite.models.generators.fused_loss.weight_gradient", noted)
    model(batch_of(random_pairs())).total.backward()
    assert made == [model.tgt_embeddings.words.weight.grad.data_ptr()]


@pytest.mark.parametrize("has_bias", [False, True])
@pytest.mark.parametrize("consistency", [0.0, 1.5])
def test_a_vocabulary_padded_for_a_gpu_changes_nothing(has_bias, consistency, monkeypatch):
    inputs = [torch.randn(shape).requires_grad_() for shape in ((6, 8), (11, 8), (11,))][: 2 + has_bias]
    target = torch.randint(11, (6,))

    def results():
        with torch.autocast("cpu", torch.float16), without_waiting() as operators:
            losses = fused_loss(*[*inputs, None][:3], target, 0.1, consistency=consistency)
        widths = {outputs.shape[1] for operator, *_, outputs in operators.calls if "softmax" in str(operator)}
        return widths, [*losses, *torch.autograd.grad(losses.total, inputs)]

    (width,), plain = results()
    take_gpu_branches(monkeypatch)
    (padded_width,), padded = results()
    assert (width, padded_width) == (11, 64)
    assert_close(padded, plain, atol=1e-3, rtol=1e-3)
