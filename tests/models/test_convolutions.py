import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close

from onmtlite.batch import Images, Layout
from onmtlite.models.front_ends.image import distort
from onmtlite.models.layers.context_gate import ContextGate
from onmtlite.models.layers.convolution import ConvolutionOptions, GatedConvolution, Window
from onmtlite.models.shared_options import EncoderStackOptions
from tests.helpers import CPU, assert_same_gradients, source_of, tiny_model


@pytest.mark.parametrize("before", [1, 2], ids=["centred", "causal"])
def test_the_packed_convolution_equals_torchs(before):
    class Options(EncoderStackOptions, ConvolutionOptions):
        pass

    layer, lengths = GatedConvolution(Options(hidden_size=4, dropout=0)), [5, 1, 3]
    x = torch.randn(9, 4, requires_grad=True)
    kernel = layer.mix.weight.view(8, 3, 4).transpose(1, 2)
    plain = [
        one + F.glu(F.conv1d(F.pad(layer.norm(one).T, (before, 2 - before)), kernel, layer.mix.bias).T)
        for one in x.split(lengths)
    ]
    assert_same_gradients(
        layer(x, Window(Layout(lengths, CPU), 3, before)), torch.cat(plain), [x, layer.mix.weight]
    )


def test_batch_norm_takes_its_statistics_from_real_cells_only():
    block = tiny_model(model_type="img", height=0, conv_channels=[3], subsample=2).src_embeddings.blocks[0]
    pictures, reference = [torch.rand(1, 5, 9), torch.rand(1, 8, 2)], nn.BatchNorm1d(3)
    cells = torch.cat([block.convolution(picture).flatten(1).T for picture in pictures])
    result = block(Images.of([picture.numpy() for picture in pictures], CPU))
    flat = result.data.permute(0, 2, 3, 1).flatten(0, 2)
    assert_close(flat[result.real_cells], reference(cells).relu())
    assert flat.count_nonzero() == flat[result.real_cells].count_nonzero()
    assert_close(block.norm.running_var, reference.running_var)


@pytest.mark.parametrize(
    "options", [{"model_type": "img", "image_distortion": 1}, {"model_type": "audio", "specaugment_masks": 3}]
)
def test_augmentation_changes_only_real_cells_and_only_in_training(options):
    front_end, images = (
        tiny_model(height=20, **options).src_embeddings,
        source_of([[4] * 9, [5] * 4], height=20),
    )
    clean = front_end.eval().prepare(images)
    first, second = front_end.train().prepare(images), front_end.prepare(images)
    assert torch.equal(front_end.eval().prepare(images), clean)
    assert not torch.equal(first, clean)
    assert not torch.equal(first, second)
    assert not first[1, ..., 12:].any()


@pytest.mark.parametrize("kind", ["source", "target", "both"])
def test_context_gates(kind):
    gate, (x, state, attended) = ContextGate(kind, 4, 4), torch.randn(3, 2, 4)
    z = gate.gate(torch.cat([x, state, attended], dim=1)).sigmoid()
    source, target = gate.source(attended), gate.target(torch.cat([x, state], dim=1))
    mixed = {
        "source": target + z * source,
        "target": z * target + source,
        "both": (1 - z) * target + z * source,
    }
    assert_close(gate(x, state, attended), mixed[kind].tanh())


def test_a_small_image_beside_a_tall_one_keeps_its_ink_when_distorted():
    ink = F.pad(torch.ones(200, 1, 20, 40), (0, 0, 0, 180))
    assert (distort(ink, torch.full((200,), 20), 1)[:, :, :20] > 0.3).float().mean(dim=(1, 2, 3)).min() > 0.7
