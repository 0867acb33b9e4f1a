"""The GPU's own paths against the plain ones."""

import pytest
import torch

from onmtlite.batch import Batch, Text
from onmtlite.training.compilation import compile_parts
from onmtlite.training.optimizers.muon import orthogonalize
from tests.helpers import MODERN, TRANSFORMER, VOCAB, random_pairs, tiny_model

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
GPU = torch.device("cuda")


def gradient(model, pairs, dtype):
    sources, targets = zip(*pairs, strict=True)
    batch = Batch.of(Text.of(sources, sources, GPU), targets, len(VOCAB))
    with torch.autocast("cuda", dtype, enabled=dtype is not None):
        loss = model(batch).total
    return torch.cat([grad.flatten() for grad in torch.autograd.grad(loss, list(model.parameters()))])


@pytest.mark.parametrize(("options", "compiles"), [({}, False), (MODERN, False), (MODERN, True)])
@pytest.mark.filterwarnings("ignore:The .grad attribute")  # torch.compile provokes it, and never shows it
def test_packed_attention_gives_the_padded_gradient(options, compiles):
    shape = (
        TRANSFORMER | options | {"hidden_size": 32, "word_vec_size": 32, "heads": 2, "label_smoothing": 0.1}
    )
    plain, fast = (tiny_model(**shape).to(GPU) for _ in range(2))
    if compiles:
        compile_parts(fast)
    for pairs in (random_pairs(), random_pairs([(9, 3), (2, 11), (4, 4)])):
        expected = gradient(plain, pairs, None)
        assert (gradient(fast, pairs, torch.float16) - expected).norm() < 0.05 * expected.norm()


def test_orthogonalize_in_half_precision_is_close_to_the_cpus():
    matrices = torch.randn(3, 256, 1024) * torch.logspace(0, -3, 256)[:, None]
    expected = orthogonalize(matrices)
    assert (orthogonalize(matrices.to(GPU)).cpu() - expected).norm() < 0.05 * expected.norm()
