"""What must hold for every registered component."""

import pytest
import torch
from torch.testing import assert_close

from onmtlite.checkpoint.format import Checkpoint, Snapshot, weights_of, write_checkpoint
from onmtlite.data.lexicon import Lexicon, Side
from onmtlite.data.tokenizer import Tokenizer
from onmtlite.models.builder import ModelSpec
from onmtlite.options import Settings
from tests.helpers import ARCHITECTURES, TINY, VOCAB, batch_of, describe, random_pairs, tiny_model

pytestmark = pytest.mark.parametrize("architecture", ARCHITECTURES, ids=describe)


def step(model, tokens, position, state):
    return model.decoder.step(model.tgt_embeddings(tokens, torch.full_like(tokens, position)), state)


@torch.no_grad()
def test_cached_decoding_equals_the_whole_target_pass(architecture):
    model, batch = tiny_model(**architecture).eval(), batch_of(random_pairs())
    layout = batch.tgt_in.layout
    state = model.decoder.start(model.encode(batch.src), attention=True)
    steps = [step(model, tokens, n, state) for n, tokens in enumerate(layout.pad(batch.tgt_in.data).T)]
    whole = model.decode(batch, attention=True)

    assert_close(layout.pack(torch.stack([s.hidden for s in steps], dim=1)), whole.hidden)
    log_probs = layout.pack(torch.stack([model.generator.log_probs(s) for s in steps], dim=1))
    assert_close(
        log_probs.gather(1, batch.tgt_out[:, None])[:, 0], model.generator.target_log_probs(whole, batch)
    )
    if architecture.get("global_attention") != "none":
        assert_close(layout.pack(torch.stack([s.attention for s in steps], dim=1)), whole.attention)
        assert_close(whole.attention.sum(dim=1), torch.ones(layout.tokens))


@torch.no_grad()
def test_state_follows_its_rows_as_beams_fork_swap_and_leave(architecture):
    model, sources = tiny_model(**architecture).eval(), [src for src, _ in random_pairs()[:3]]
    state = model.decoder.start(model.encode(batch_of([(src, []) for src in sources]).src))
    step(model, torch.tensor([2, 2, 2]), 0, state)
    state.select(torch.tensor([0, 0, 1, 1, 2, 2]), None)
    step(model, torch.tensor([4, 5, 6, 7, 8, 9]), 1, state)
    state.select(torch.tensor([1, 0, 5, 5]), torch.tensor([0, 2]))
    last = step(model, torch.tensor([10, 11, 4, 5]), 2, state)

    paths = [(sources[0], [5, 10]), (sources[0], [4, 11]), (sources[2], [9, 4]), (sources[2], [9, 5])]
    assert_close(last.hidden, model.decode(batch_of(paths)).hidden[2::3])


def test_batch_neighbours_change_neither_loss_nor_gradient(architecture):
    model, pairs = tiny_model(**architecture).double(), random_pairs()
    together, alone = model(batch_of(pairs)).total, sum(model(batch_of([pair])).total for pair in pairs)
    assert_close(together, alone)
    weights = list(model.parameters())
    assert_close(torch.autograd.grad(together, weights), torch.autograd.grad(alone, weights))


def test_every_weight_gets_a_gradient(architecture):
    model = tiny_model(**architecture, dropout=0.1, attention_dropout=0.1)
    model(batch_of(random_pairs())).total.backward()
    assert [name for name, w in model.named_parameters() if w.grad is None or not w.grad.any()] == []


@torch.no_grad()
def test_a_saved_model_gives_the_same_output(architecture):
    model, batch, side = tiny_model(**architecture), batch_of(random_pairs()), Side(Tokenizer(), VOCAB)
    spec = ModelSpec.read(Settings(TINY | architecture))
    write_checkpoint("m.pt", spec, Lexicon(side, side), Snapshot(1, weights_of(model)))
    assert torch.equal(Checkpoint.open("m.pt").restore_model()(batch).total, model(batch).total)
