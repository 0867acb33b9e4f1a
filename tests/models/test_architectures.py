"""The packed models against torch's own layers and the published formulas, a sentence at a time."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close

from onmtlite.batch import Packed
from onmtlite.errors import UserError
from onmtlite.models.builder import DataShape, ModelSpec
from onmtlite.models.initialization import InitOptions, initialize
from onmtlite.options import Config
from onmtlite.vocab import SpecialIds
from tests.helpers import TRANSFORMER, assert_same_gradients, batch_of, decode, random_pairs, tiny_model


def embed(embeddings, ids):
    return embeddings(torch.tensor(ids), torch.arange(len(ids)))


def torch_attention(block, x, memory, weight, bias, mask=None):
    out = block.output
    query = block.norm(x)
    keys = query if memory is None else memory
    arguments = (12, block.heads, weight, bias, None, None, False, 0.0, out.weight, out.bias)
    return x + F.multi_head_attention_forward(query, keys, keys, *arguments, attn_mask=mask)[0]


def plain_transformer(model, src, tgt):
    def attend_to_self(block, x, mask=None):
        return torch_attention(block, x, None, block.query_key_value.weight, block.query_key_value.bias, mask)

    def feed_forward(block, x):
        return x + block.narrow(block.widen(block.norm(x)).relu())

    memory = embed(model.src_embeddings, src)
    for layer in model.encoder.layers:
        memory = feed_forward(layer.feed_forward, attend_to_self(layer.self_attention, memory))
    memory, x = model.encoder.norm(memory), embed(model.tgt_embeddings, [SpecialIds().start, *tgt])
    for layer in model.decoder.layers:
        x = attend_to_self(layer.self_attention, x, torch.ones(len(x), len(x), dtype=bool).triu(1))
        block = layer.source_attention
        weight = torch.cat([block.query.weight, block.key_value.weight])
        x = torch_attention(block, x, memory, weight, torch.cat([block.query.bias, block.key_value.bias]))
        x = feed_forward(layer.feed_forward, x)
    return model.decoder.norm(x)


@pytest.mark.parametrize("lengths", [((3, 5), (7, 2), (1, 4)), ((140, 3), (2, 135))], ids=["short", "long"])
def test_transformer(lengths):
    model, pairs = (
        tiny_model(**TRANSFORMER, add_qkvbias=True, add_ffnbias=True).double(),
        random_pairs(lengths),
    )
    plain = torch.cat([plain_transformer(model, *pair) for pair in pairs])
    weights = [*model.encoder.parameters(), *model.decoder.parameters()]
    assert_same_gradients(decode(model, batch_of(pairs)).hidden, plain, weights)


@pytest.mark.parametrize("kind", ["LSTM", "GRU"])
@torch.no_grad()
def test_bidirectional_encoder(kind):
    encoder = tiny_model(encoder_type="brnn", rnn_type=kind).encoder
    reference = getattr(nn, kind)(12, 6, num_layers=2, bidirectional=True)
    for ours, theirs in zip(encoder.parameters(), reference.parameters(), strict=True):
        theirs.copy_(ours)
    layout = batch_of(random_pairs()).src.layout
    x = torch.randn(layout.tokens, 12)
    memory = encoder(Packed(x, layout))
    for row in range(layout.sequences):
        states, final = reference(x[layout.rows == row])
        assert_close(memory.states[layout.rows == row], states)
        for ours, theirs in zip(memory.final, final if kind == "LSTM" else [final], strict=True):
            assert_close(ours[:, row], theirs.view(2, 12))


def plain_attention(attention, kind, query, memory):
    if kind == "mlp":
        scores = attention.score((attention.query(query) + attention.key(memory)).tanh())[:, 0]
    else:
        scores = memory @ (query if kind == "dot" else attention.key.weight.T @ query)
    output = attention.output(torch.cat([scores.softmax(dim=0) @ memory, query]))
    return output if kind == "mlp" else output.tanh()


@pytest.mark.parametrize("kind", ["dot", "general", "mlp"])
@pytest.mark.parametrize("input_feed", [True, False])
def test_rnn_decoder(kind, input_feed):
    model, pairs = tiny_model(global_attention=kind, input_feed=input_feed).double(), random_pairs()
    decoder, outputs = model.decoder, []
    for src, tgt in pairs:
        memory = model.encode(batch_of([(src, tgt)]).src)
        cells, output = list(zip(*memory.final, strict=True)), torch.zeros(12).double()
        for x in embed(model.tgt_embeddings, [SpecialIds().start, *tgt]):
            for number, layer in enumerate(decoder.layers):
                weight, *others = layer.cell.parameters()
                if input_feed and not number:
                    x, weight = torch.cat([x, output]), torch.cat([weight, decoder.feed.weight], dim=1)
                cells[number] = torch.lstm_cell(x[None], cells[number], weight, *others)
                x = cells[number][0][0]
            output = plain_attention(decoder.attention, kind, x, memory.states)
            outputs.append(output)
    weights = [*model.encoder.parameters(), *decoder.parameters()]
    assert_same_gradients(decode(model, batch_of(pairs)).hidden, torch.stack(outputs), weights)


def test_the_default_model_has_opennmts_size():
    model = ModelSpec.read(Config({})).build(DataShape((8008,), 8008, shares_vocab=True))
    assert sum(weight.numel() for weight in model.parameters()) == 21_786_008  # as OpenNMT-py 3.5.1 logs it


def test_shared_and_tied_embeddings_are_one_tensor():
    model = tiny_model(share_embeddings=True, share_decoder_embeddings=True)
    assert model.src_embeddings.words.weight is model.tgt_embeddings.words.weight
    assert model.generator.projection.weight is model.tgt_embeddings.words.weight


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({**TRANSFORMER, "heads": 5}, r"divisor of -hidden_size \(12\)"),
        ({"encoder_type": "brnn", "hidden_size": 7}, "must be even"),
        ({"share_decoder_embeddings": True, "word_vec_size": 8}, r"\(12\) to equal -tgt_word_vec_size \(8\)"),
        ({"bridge": True, "decoder_type": "transformer"}, "never reads"),
        ({"encoder_type": "graph"}, "Choose from brnn"),
    ],
)
def test_impossible_models_are_refused(options, message):
    with pytest.raises(UserError, match=message):
        tiny_model(**options)


def test_glorot_wins_over_param_init_and_norms_start_as_the_identity():
    model = tiny_model(**TRANSFORMER)
    initialize(model, InitOptions(param_init=0.01, param_init_glorot=True))
    bound = (6 / (12 + 12)) ** 0.5
    assert 0.9 * bound < model.encoder.layers[0].self_attention.query_key_value.weight.abs().max() <= bound
    assert not model.generator.projection.bias.any()
    assert torch.equal(model.encoder.norm.weight, torch.ones(12))
