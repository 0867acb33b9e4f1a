"""Sparsemax, relative positions and full-context alignment against their definitions."""

import ctranslate2
import pytest
import torch
from torch.testing import assert_close

from onmtlite.batch import Decoded
from onmtlite.checkpoint.format import Checkpoint
from onmtlite.data.collation import collate
from onmtlite.models.layers.dropout import Dropout
from onmtlite.models.layers.sparsemax import sparsemax
from onmtlite.models.transformer.positions import RelativePositions
from tests.helpers import (
    CPU,
    TRANSFORMER,
    assert_same_gradients,
    batch_of,
    decode,
    random_pairs,
    refused,
    run,
    tiny_model,
)
from tests.inference.checkpoints import SOURCES, TARGETS, random_checkpoint


def test_sparsemax_cuts_at_the_threshold_and_hides_padding():
    scores = torch.tensor([[1.0, 0.6, -2.0, -torch.inf], [0.0, 0.0, 0.0, 0.0], [9.0, 0.0, 1.0, 7.9]])
    assert_close(sparsemax(scores), torch.tensor([[0.7, 0.3, 0, 0], [0.25] * 4, [1.0, 0, 0, 0]]))
    assert torch.autograd.gradcheck(sparsemax, torch.randn(4, 6, dtype=torch.double, requires_grad=True))


def test_sparsemax_attention_leaves_real_positions_out():
    batch = batch_of(random_pairs([(7, 5)]))
    dense, sparse = (tiny_model(global_attention_function=name) for name in ("softmax", "sparsemax"))
    for model in (dense, sparse):
        model.decoder.attention.key.weight.data *= 30
    assert decode(dense, batch).attention.all()
    assert not decode(sparse, batch).attention.all()


def test_the_sparsemax_loss():
    generator, batch = tiny_model(generator_function="sparsemax").generator, batch_of(random_pairs())
    hidden = torch.randn(len(batch.tgt_out), 12, requires_grad=True)
    logits = generator.projection(hidden)
    one_hot = torch.eye(logits.shape[1])[batch.tgt_out]
    plain = ((one_hot - logits).square().sum() - (sparsemax(logits) - logits).square().sum()) / 2
    assert_same_gradients(generator.loss(Decoded(hidden), batch, None).total, plain, [hidden])


def test_relative_positions_join_keys_and_values():
    layer = RelativePositions(reach=2, head_size=4, scale=0.5).double()
    query, keys, values = torch.randn(3, 6, 4, dtype=torch.double, requires_grad=True)
    plain = []
    for own in range(6):
        vectors = layer.table.weight[[min(max(other - own, -2), 2) + 2 for other in range(6)]]
        plain.append(((keys + vectors) @ query[own] / 2).softmax(dim=0) @ (values + vectors))
    distances = torch.arange(6) - torch.arange(6)[:, None]
    found = layer(query[None, None], keys[None, None], values[None, None], 0.0, distances, Dropout(0))[0, 0]
    assert_same_gradients(found, torch.stack(plain), [query, keys, values, layer.table.weight])


@torch.no_grad()
def test_only_a_full_context_alignment_depends_on_later_words():
    one, other = (batch_of([([4, 5, 6], [7, last])]) for last in (8, 9))
    causal, full = (tiny_model(**TRANSFORMER, full_context_alignment=is_on) for is_on in (False, True))
    assert_close(decode(causal, one).alignment[0], decode(causal, other).alignment[0])
    assert not torch.allclose(decode(full, one).alignment[0], decode(full, other).alignment[0])
    assert_close(decode(full, one).hidden, decode(causal, one).hidden)
    padded = batch_of([([4, 5, 6], [7, 8]), ([4, 5, 6], [7, 8, 9, 10])])
    assert_close(decode(full, padded).alignment[:3], decode(full, one).alignment)


@pytest.mark.parametrize(
    "options",
    [
        {"max_relative_positions": 2, "position_encoding": False},
        {"position_encoding_type": "SinusoidalConcat"},
    ],
    ids=str,
)
def test_ctranslate2_has_these_positions(options):
    checkpoint = Checkpoint.open(random_checkpoint(**TRANSFORMER, **options))
    run(f"export -model {checkpoint.path} -output ct2")
    sources, targets = ([line.split() for line in lines] for lines in (SOURCES, TARGETS))
    exported = ctranslate2.Translator("ct2", intra_threads=1).score_batch(sources, targets)
    examples = [checkpoint.lexicon.example(*pair) for pair in zip(sources, targets, strict=True)]
    native, _ = checkpoint.restore_model().eval().score(collate(examples, checkpoint.lexicon, CPU))
    flat = torch.tensor([log_prob for result in exported for log_prob in result.log_probs])
    assert_close(flat, native, atol=1e-3, rtol=1e-3)


def test_ctranslate2_has_no_average_attention():
    path = random_checkpoint(**TRANSFORMER, self_attn_type="average")
    assert "-self_attn_type average" in refused(f"export -model {path} -output ct2")
