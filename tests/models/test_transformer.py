"""The Transformer's three kinds of attention against each other, and its options against their formulas."""

import math
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from onmtlite.batch import Layout
from onmtlite.errors import UserError
from onmtlite.models.initialization import InitOptions, initialize
from onmtlite.models.layers.dropout import seeded_masks
from onmtlite.models.layers.linear import Linear
from onmtlite.models.layers.matmul import freeze
from onmtlite.models.layers.positions import marian_sinusoids
from onmtlite.models.transformer import attention, stack
from onmtlite.models.transformer.positions import BucketBias
from onmtlite.training.compilation import compile_parts
from tests.helpers import (
    ARCHITECTURES,
    BART_LIKE,
    MODERN,
    T5_LIKE,
    TRANSFORMER,
    assert_same_gradients,
    batch_of,
    describe,
    random_pairs,
    source_of,
    tiny_model,
)

SHAW = {"max_relative_positions": 2}
FAMILIES = [{}, MODERN, SHAW, T5_LIKE, BART_LIKE, {"self_attn_type": "average", "coverage_attn": True}]


def transformer(**options):
    return tiny_model(**TRANSFORMER, **options)


def pack(monkeypatch):
    """Make stacks attend over packed tokens, as on a GPU. Returns the list of the kernel's calls."""
    calls, kernel = [], attention.packed_attention
    monkeypatch.setattr(stack, "has_packed_kernel", lambda *_: True)
    monkeypatch.setattr(attention, "packed_attention", lambda *args: calls.append(args) or kernel(*args))
    return calls


@pytest.mark.parametrize("options", [{}, MODERN, BART_LIKE, {"head_dim": 7, "attn_scaling": 1}], ids=describe)
def test_packed_attention_gives_the_padded_loss_and_gradient(options, monkeypatch):
    model, batch = transformer(**options), batch_of(random_pairs())
    padded = model(batch).total
    calls = pack(monkeypatch)
    assert_same_gradients(model(batch).total, padded, list(model.parameters()), atol=1e-3, rtol=1e-3)
    assert len(calls) == 6


@pytest.mark.parametrize(
    ("options", "packed_calls"),
    [
        (SHAW, 0),
        (T5_LIKE, 0),
        ({"self_attn_type": "average"}, 2),
        ({"coverage_attn": True}, 2),
        ({"copy_attn": True, "reuse_copy_attn": True}, 2),
    ],
)
def test_what_the_packed_kernel_cannot_do_is_padded(options, packed_calls, monkeypatch):
    model, batch = transformer(**options), batch_of(random_pairs())
    padded = model(batch).total
    calls = pack(monkeypatch)
    assert_close(model(batch).total, padded)
    assert len(calls) == packed_calls


@pytest.mark.filterwarnings("ignore:The .grad attribute")  # torch.compile provokes it, and never shows it
def test_packed_blocks_of_any_depth_and_batch_share_a_graph(monkeypatch):
    graphs = []
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend=lambda g, _: graphs.append(g) or g))
    monkeypatch.setattr(stack, "has_packed_kernel", lambda *_: True)
    torch.compiler.reset()
    plain, compiled = (transformer(**MODERN, layers=3) for _ in range(2))
    compile_parts(compiled)
    for pairs in (random_pairs([(9, 3), (2, 14), (6, 4), (2, 1), (4, 4), (6, 6)]), random_pairs()):
        assert_close(compiled(batch_of(pairs)).total, plain(batch_of(pairs)).total)
    assert len(graphs) == 4  # the probe, each stack's block, and the loss


@pytest.mark.parametrize("beams", [1, 3, 9])  # nine are too many to share a cache
@pytest.mark.parametrize("options", FAMILIES, ids=describe)
@torch.no_grad()
def test_the_cache_follows_a_long_random_search(options, beams):
    model, sources = transformer(**options).eval(), [src for src, _ in random_pairs()]
    src = source_of(sources)
    state, paths = model.start(model.encode(src), src), [(source, []) for source in sources]
    model.step(torch.full((5,), model.specials.start), 0, state)
    left, width = 5, 1
    for position in range(1, 40):
        staying = {5: [1, 2, 3, 4], 20: [0, 2, 3], 21: [0, 1]}.get(position)
        sentences = torch.tensor(staying or range(left))
        rows = (sentences[:, None] * width + torch.randint(width, (len(sentences), beams))).flatten()
        state.select(rows, sentences if staying else None)
        tokens, left, width = torch.randint(4, 12, rows.shape), len(sentences), beams
        paths = [(paths[row][0], [*paths[row][1], int(new)]) for row, new in zip(rows, tokens, strict=True)]
        _, last = model.step(tokens, position, state)
    assert_close(last.hidden, model.score(batch_of(paths))[1].hidden[39::40], atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("options", FAMILIES, ids=describe)
@torch.no_grad()
def test_a_model_in_bf16_scores_and_steps(options):
    model, batch = transformer(**options).eval(), batch_of(random_pairs())
    expected = model.score(batch)[1].hidden
    freeze(model.bfloat16())
    state = model.start(model.encode(batch.src), batch.src)
    _, first = model.step(torch.full((5,), model.specials.start), 0, state)
    assert_close(model.score(batch)[1].hidden.float(), expected, atol=0.3, rtol=0)
    assert_close(first.hidden.float(), expected[batch.tgt_in.layout.positions == 0], atol=0.3, rtol=0)


@pytest.mark.parametrize("options", [*FAMILIES, {**MODERN, "lora_rank": 2}], ids=describe)
def test_a_bf16_step_keeps_activations_narrow_and_gives_the_float32_gradient(options):
    model = transformer(**options, share_decoder_embeddings=True, label_smoothing=0.1, dropout=0.1)
    initialize(
        model, InitOptions(param_init=0.1)
    )  # with larger weights, rounding them alone moves the gradient
    weights, types = [weight for weight in model.parameters() if weight.requires_grad], set()

    def step(is_bf16):
        with seeded_masks(1), torch.autocast("cpu", torch.bfloat16, enabled=is_bf16):
            total = model(batch_of(random_pairs())).total
        return total, torch.cat([grad.flatten() for grad in torch.autograd.grad(total, weights)])

    expected_total, expected = step(False)
    for layer in (*model.encoder.modules(), *model.decoder.modules()):
        if isinstance(layer, Linear | torch.nn.LayerNorm | torch.nn.RMSNorm):
            layer.register_forward_hook(lambda _, inputs, output: types.update({output.dtype}))
    total, gradient = step(True)
    assert types == {torch.bfloat16}
    assert_close(total, expected_total, atol=0, rtol=0.01)  # which also compares their types
    assert (gradient - expected).norm() < 0.03 * expected.norm()


@pytest.mark.parametrize("is_packed", [False, True])
def test_a_prepared_batch_copies_nothing_in_forward(is_packed, monkeypatch):
    if is_packed:
        pack(monkeypatch)
    for options in ARCHITECTURES:
        is_text, uses_weights = "model_type" not in options, options.get("reuse_copy_attn")
        if is_text and (not is_packed or (TRANSFORMER.items() <= options.items() and not uses_weights)):
            model = tiny_model(**options)
            batch = model.prepare(batch_of(random_pairs(), **options))
            with monkeypatch.context() as patch:
                patch.setattr(Layout, "tensor", lambda *_, options=options: pytest.fail(describe(options)))
                model(batch)


@pytest.mark.parametrize("has_own_masks", [False, True])
@pytest.mark.parametrize("options", [{}, T5_LIKE, {**BART_LIKE, "lora_rank": 2, "lora_dropout": 0.3}])
def test_checkpointing_keeps_less_and_changes_no_bit(options, has_own_masks):
    def run(**more):
        model, kept = transformer(**options, **more, dropout=0.2, attention_dropout=0.2), []
        with torch.autograd.graph.saved_tensors_hooks(lambda x: kept.append(x.numel()) or x, lambda x: x):
            loss = seeded_masks(3)(model) if has_own_masks else model
            total = loss(batch_of(random_pairs())).total
        total.backward()
        return [total, torch.rand(3), *(w.grad for w in model.parameters() if w.requires_grad)], sum(kept)

    (plain, all_kept), (recomputed, kept) = run(), run(use_ckpting=["mha", "ffn"])
    assert_close(recomputed, plain, atol=0, rtol=0)
    assert kept < all_kept / 3


@pytest.mark.parametrize("placement", ["pre", "post"])
def test_an_encoder_block_equals_torchs(placement):
    shape = {"norm_eps": 0.01, "pos_ffn_activation_fn": "gelu", "add_qkvbias": True, "add_ffnbias": True}
    encoder = transformer(**shape, norm_placement=placement, final_norm=False, layers=1).encoder
    own, forward = encoder.layers[0].self_attention, encoder.layers[0].feed_forward
    theirs = torch.nn.TransformerEncoderLayer(12, 3, 20, 0, "gelu", 0.01, norm_first=placement == "pre")
    theirs.self_attn.in_proj_weight, theirs.self_attn.in_proj_bias = own.query_key_value.parameters()
    theirs.self_attn.out_proj, theirs.linear1, theirs.linear2 = own.output, forward.widen, forward.narrow
    src = tiny_model().src_embeddings.embed(source_of([[4, 5, 6, 7]]))
    assert_close(encoder(src).states, theirs(src.data))


@pytest.mark.parametrize(
    ("name", "formula"),
    [
        ("relu", lambda x: x.clamp(min=0)),
        ("swish", lambda x: x * x.sigmoid()),
        ("gelu", lambda x: x * (1 + (x / math.sqrt(2)).erf()) / 2),
        ("gelu-tanh", lambda x: x * (1 + (math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)).tanh()) / 2),
    ],
)
@pytest.mark.parametrize("is_gated", [False, True])
def test_activation_and_gating_are_separate(name, formula, is_gated):
    layer = transformer(pos_ffn_activation_fn=name, gated_ffn=is_gated).encoder.layers[0].feed_forward
    x = torch.randn(4, 12)
    inner = F.linear(layer.norm(x), layer.widen.weight)
    inner = formula(inner[:, :20]) * inner[:, 20:] if is_gated else formula(inner)
    assert_close(layer(x), x + F.linear(inner, layer.narrow.weight))


def test_activation_dropout_follows_dropout_unless_given():
    layers = (transformer(dropout=0.2, activation_dropout=rate).decoder.layers[0] for rate in (None, 0))
    assert [layer.feed_forward.activation_dropout.rate for layer in layers] == [0.2, 0]


def test_t5s_buckets():
    distances = torch.tensor([-500, -128, -127, -64, -16, -15, -9, -8, -1, 0, 1, 7, 8, 16, 500])
    both, past = (
        BucketBias(32, 1, 128, is_causal).buckets(distances).tolist() for is_causal in (False, True)
    )
    assert both == [15, 15, 15, 14, 10, 9, 8, 8, 1, 0, 17, 23, 24, 26, 31]
    assert past == [31, 31, 31, 26, 16, 15, 9, 8, 1, 0, 0, 0, 0, 0, 0]


def test_marians_sinusoids():
    angles = torch.tensor([0, 1, 50])[:, None] / 10000 ** (torch.arange(4) / 4)
    assert_close(
        marian_sinusoids(torch.tensor([0, 1, 50]), 8), torch.cat([angles.sin(), angles.cos()], dim=1)
    )


def test_learned_positions_are_shifted_and_then_normalised():
    layer, ids = transformer(**BART_LIKE).src_embeddings, torch.tensor([4, 5, 6])
    expected = F.layer_norm(layer.words.weight[ids] + layer.positions.weight[2:5], [12], eps=1e-5)
    assert_close(layer(ids, torch.arange(3)), expected)


def test_input_beyond_the_learned_positions_is_refused():
    model = transformer(**BART_LIKE | {"n_positions": 7})
    assert model.max_source_length == model.max_target_length == 5
    batch = batch_of(random_pairs([(5, 4)]))
    assert model(batch).total.isfinite()
    for lengths in ((6, 4), (5, 5)):
        with pytest.raises(UserError, match="positions for 5 tokens, and was given 6"):
            model(batch_of(random_pairs([lengths])))
    with pytest.raises(UserError, match="positions for 5 tokens"):
        model.step(torch.tensor([4]), 5, model.start(model.encode(batch.src), batch.src))


def test_keys_without_a_bias():
    layer = transformer(add_qkvbias=True, add_key_bias=False).decoder.layers[0]
    own, source = layer.self_attention.query_key_value, layer.source_attention.key_value
    assert own(torch.zeros(1, 12)).view(3, 12).any(dim=1).tolist() == [True, False, True]
    assert source(torch.zeros(1, 12)).view(2, 12).any(dim=1).tolist() == [False, True]


def test_output_scale():
    batch = batch_of(random_pairs())
    assert_close(*(transformer(output_scale=scale).score(batch)[1].hidden / scale for scale in (1, 0.25)))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"heads": 5}, "choose a divisor"),
        ({"head_dim": 3, "max_relative_positions": -1}, "must be even"),
        ({"relative_positions_buckets": 2}, "choose at least 4"),
        ({"position_encoding_type": "Learned", "n_positions": 2, "position_shift": 2}, "must be less"),
    ],
)
def test_sizes_that_do_not_fit_are_refused(options, message):
    with pytest.raises(UserError, match=message):
        transformer(**options)
