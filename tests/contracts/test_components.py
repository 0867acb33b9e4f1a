"""What must hold for every registered component."""

import pytest
import torch
from torch.testing import assert_close

from onmtlite.checkpoint.format import Checkpoint, Snapshot, weights_of, write_checkpoint
from onmtlite.data.lexicon import Lexicon, Side
from onmtlite.data.media.audio import AudioOptions, AudioSource
from onmtlite.data.media.image import ImageOptions, ImageSource
from onmtlite.data.tokenizer import Tokenizer
from onmtlite.inference.scorer import EnsembleScorer, ModelScorer, greedy_ids
from onmtlite.models.builder import ModelSpec
from onmtlite.options import Config
from onmtlite.search.base import SearchOptions
from onmtlite.search.beam import beam_search
from tests.helpers import ARCHITECTURES, TINY, VOCAB, batch_of, describe, random_pairs, source_of, tiny_model

pytestmark = pytest.mark.parametrize("architecture", ARCHITECTURES, ids=describe)


def has_attention(architecture):
    return architecture.get("global_attention") != "none"


@torch.no_grad()
def test_cached_decoding_equals_the_whole_target_pass(architecture):
    model, batch = tiny_model(**architecture).eval(), batch_of(random_pairs(), **architecture)
    layout = batch.tgt_in.layout
    state = model.start(model.encode(batch.src), batch.src, attention=True)
    inputs = layout.pad(batch.tgt_in.data).T
    log_probs, steps = zip(*(model.step(tokens, n, state) for n, tokens in enumerate(inputs)), strict=True)
    target_log_probs, whole = model.score(batch, attention=True)

    def joined(rows):
        return layout.pack(torch.stack(list(rows), dim=1))

    assert_close(joined(step.hidden for step in steps), whole.hidden)
    assert_close(joined(log_probs).gather(1, batch.tgt_out[:, None])[:, 0], target_log_probs)
    assert_close(joined(log_probs).logsumexp(dim=1), torch.zeros(layout.tokens))
    assert model(batch).correct == (joined(log_probs).argmax(dim=1) == batch.tgt_out).sum()
    if has_attention(architecture):
        assert_close(joined(step.attention for step in steps), whole.attention)
        assert_close(joined(step.aligning for step in steps), whole.aligning)
        assert_close(whole.attention.sum(dim=1), torch.ones(layout.tokens))


@torch.no_grad()
def test_state_follows_its_rows_as_beams_fork_swap_and_leave(architecture):
    model, sources = tiny_model(**architecture).eval(), [src for src, _ in random_pairs()[:3]]
    src = source_of(sources, **architecture)
    state = model.start(model.encode(src), src)
    model.step(torch.tensor([2, 2, 2]), 0, state)
    state.select(torch.tensor([0, 0, 1, 1, 2, 2]), None)
    model.step(torch.tensor([4, 5, 6, 7, 8, 9]), 1, state)
    state.select(torch.tensor([1, 0, 5, 5]), torch.tensor([0, 2]))
    log_probs, last = model.step(torch.tensor([10, 11, 4, 5]), 2, state)

    paths = [(sources[0], [5, 10]), (sources[0], [4, 11]), (sources[2], [9, 4]), (sources[2], [9, 5])]
    ending, whole = model.score(batch_of(paths, **architecture))
    assert_close(last.hidden, whole.hidden[2::3])
    assert_close(log_probs[:, 3], ending[2::3])


def test_batch_neighbours_change_neither_loss_nor_gradient(architecture):
    model, pairs = tiny_model(**architecture).eval(), random_pairs()
    together = model(batch_of(pairs, **architecture)).total
    alone = sum(model(batch_of([pair], **architecture)).total for pair in pairs)
    assert_close(together, alone)
    weights = list(model.parameters())
    assert_close(
        torch.autograd.grad(together, weights), torch.autograd.grad(alone, weights), atol=1e-4, rtol=1e-3
    )


def test_every_weight_gets_a_gradient(architecture):
    model = tiny_model(**architecture, dropout=0.1, attention_dropout=0.1)
    model(batch_of(random_pairs(), **architecture)).total.backward()
    assert [name for name, w in model.named_parameters() if w.grad is None or not w.grad.any()] == []


@torch.no_grad()
def test_a_saved_model_gives_the_same_output(architecture):
    model, batch = tiny_model(**architecture), batch_of(random_pairs(), **architecture)
    model(batch)  # moves any running statistics
    features, height = architecture.get("features", 0), architecture.get("height", 0)
    src = {
        "text": Side(Tokenizer(features=features), VOCAB, (VOCAB,) * features),
        "img": ImageSource(ImageOptions(image_channel_size=1, image_height=height)),
        "audio": AudioSource(AudioOptions(mel_bins=height)),
    }[architecture.get("model_type", "text")]
    spec = ModelSpec.read(Config(TINY | architecture))
    write_checkpoint("m.pt", spec, Lexicon(src, Side(Tokenizer(), VOCAB)), Snapshot(1, weights_of(model)))
    assert torch.equal(Checkpoint.open("m.pt").restore_model().eval()(batch).total, model.eval()(batch).total)


def test_it_learns_a_toy_task(architecture):
    model, pairs = tiny_model(**architecture), random_pairs([(3, 2), (2, 3), (4, 1)])
    batch, optimizer = batch_of(pairs, **architecture), torch.optim.Adam(model.parameters(), 0.03, fused=True)
    for _ in range(300):
        loss = model(batch).total
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        if loss < 0.1:
            break
    assert greedy_ids(model.eval(), batch.src) == [tgt for _, tgt in pairs]


@pytest.mark.parametrize("average_probs", [False, True])
@torch.no_grad()
def test_a_model_ensembled_with_itself_equals_the_model(architecture, average_probs):
    alone, batch = ModelScorer(tiny_model(**architecture).eval()), batch_of(random_pairs(), **architecture)
    twice = EnsembleScorer([alone, alone], average_probs)
    coverage = {"coverage_penalty": "wu", "beta": 0.2} if has_attention(architecture) else {}
    options = SearchOptions(beam_size=3, n_best=2, max_length=4, **coverage)
    for ours, theirs in zip(
        *(beam_search(scorer, batch.src, options) for scorer in (alone, twice)), strict=True
    ):
        assert [found.ids for found in ours] == [found.ids for found in theirs]
        assert [found.score for found in ours] == pytest.approx([found.score for found in theirs], abs=1e-5)
    assert_close(twice.read(batch).log_probs, alone.read(batch).log_probs)


def test_autocast_gives_nearly_the_same_loss_and_gradient(architecture):
    model, batch = tiny_model(**architecture, dropout=0.1), batch_of(random_pairs(), **architecture)
    results = []
    for is_mixed in (False, True):
        torch.manual_seed(1)
        with torch.autocast("cpu", torch.bfloat16, is_mixed):
            total = model(batch).total
        results.append(
            (total, torch.cat([g.flatten() for g in torch.autograd.grad(total, [*model.parameters()])]))
        )
    assert_close(results[1][0], results[0][0], rtol=0.02, atol=0)
    assert torch.cosine_similarity(results[1][1], results[0][1], dim=0) > 0.97
