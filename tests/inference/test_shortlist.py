"""Building a shortlist, storing it and searching with it."""

import shutil
from collections import Counter, defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from onmtlite.checkpoint.format import Checkpoint
from onmtlite.checkpoint.shortlist import Shortlist
from onmtlite.data.lexicon import Lexicon
from onmtlite.inference import shortlist_builder
from onmtlite.inference.scorer import EnsembleScorer, ModelScorer
from onmtlite.inference.shortlist_search import search_among
from onmtlite.io import container
from onmtlite.search.base import Request, SearchOptions
from onmtlite.search.beam import beam_search
from tests.helpers import TRANSFORMER, VOCAB, random_pairs, refused, run, source_of, tiny_model, write_lines
from tests.inference.checkpoints import random_checkpoint, translate

ENGINES = ["native", "ctranslate2"]


@pytest.fixture
def copying_only(toy, half_trained):
    """A checkpoint whose shortlist allows only the source's own letters."""
    shutil.copy(half_trained, "m.pt")
    flags = "-shortlist_frequent 0 -shortlist_threshold 0.5 -shortlist_pairs 300"
    assert "cover 100.00%" in run(f"shortlist -model m.pt -data {toy}/data {flags}")
    return "m.pt"


def test_expected_translations_agree_with_plain_model_1(monkeypatch):
    monkeypatch.setattr(shortlist_builder, "_CHUNK_PAIRS", 2)
    pairs = random_pairs(((3, 5), (7, 2), (1, 4), (5, 1), (4, 6)))
    table = defaultdict(lambda: 1.0)
    for _ in range(shortlist_builder._ROUNDS):
        uses, totals = Counter(), Counter()
        for source, target in pairs:
            for t in target:
                for s in {*source, VOCAB.specials.start}:
                    share = table[s, t] / sum(table[other, t] for other in {*source, VOCAB.specials.start})
                    uses[s, t] += share
                    totals[s] += share
        table = {(s, t): count / totals[s] for (s, t), count in uses.items()}
    arrays = [tuple(map(np.array, pair)) for pair in pairs]
    found = zip(
        *shortlist_builder.expected_translations(arrays, len(VOCAB), VOCAB.specials.start), strict=True
    )
    assert {(s, t): count for s, t, count in found} == pytest.approx(dict(uses))


def test_it_holds_translations_frequent_tokens_and_the_source_itself():
    words = ["ab", "bc", "cd", "da", "ac", "bd"]
    write_lines("src", [*(" ".join(pair) for pair in words), "a 7"])
    write_lines("tgt", [*(" ".join(["der", *pair.upper()]) for pair in words), "der A"])
    run("preprocess -train_src src -train_tgt tgt -share_vocab -save_data data")
    lexicon = Lexicon.load("data.vocab.pt")
    path = random_checkpoint(lexicon=lexicon)
    run(f"shortlist -model {path} -data data -shortlist_frequent 1 -shortlist_threshold 0.6")
    shortlist, vocab = Shortlist.required_of(Checkpoint.open(path)), lexicon.tgt.vocab
    candidates = shortlist.candidates(np.array(vocab.encode(["b", "c", "unseen"])))
    assert set(vocab.decode(candidates)) == {"der", "B", "C", "b", "c"}


def test_storing_it_changes_nothing_else(copying_only, half_trained):
    assert container.read_header(copying_only) == container.read_header(half_trained)
    after = container.read_arrays(copying_only, "")
    for name, array in container.read_arrays(half_trained, "").items():
        np.testing.assert_array_equal(after[name], array)


@pytest.mark.parametrize("members", [1, 2])
def test_search_agrees_with_masking_the_whole_vocabulary(members):
    models = [tiny_model(seed=seed, **TRANSFORMER).eval() for seed in range(members)]
    scorers = [ModelScorer(model) for model in models]
    scorer = EnsembleScorer(scorers, average_probs=True) if members > 1 else scorers[0]
    src = source_of([source for source, _ in random_pairs()[:2]])
    options = SearchOptions(n_best=3, min_length=3, max_length=6, block_ngram_repeat=1)
    requests = [Request(1, prefix=(10,), repeatable=(4, 7)), Request(2)]
    fast = search_among(np.array([5, 7, 11]), scorer, src, options, requests)
    for model in models:
        model.generator.projection.bias.data[[4, 6, 8, 9]] = -1e4
    for ours, plain in zip(fast, beam_search(scorer, src, options, requests), strict=True):
        assert [each.ids for each in ours] == [each.ids for each in plain]
        assert [each.score for each in ours] == pytest.approx([each.score for each in plain], abs=1e-4)


@pytest.mark.parametrize("engine", ENGINES)
def test_outputs_come_from_the_shortlist_and_the_prefix(engine, copying_only):
    write_lines("src", ["a b a", "b b"])
    write_lines("prefixes", ["", "h"])
    command = (
        f"-model {copying_only} -src src -engine {engine} -block_ngram_repeat 1 -min_length 3 -max_length 3"
    )
    assert set(" ".join(translate(command)).split()) - {"a", "b", "<unk>"}
    assert set(" ".join(translate(f"{command} -shortlist")).split()) == {"a", "b", "<unk>"}
    assert translate(f"{command} -shortlist -tgt prefixes -tgt_file_prefix")[1].startswith("h ")


def test_both_engines_use_the_same_candidates(copying_only, toy):
    command = f"-model {copying_only} -src {toy}/test.src -shortlist -beam_size 1 -batch_size 2"
    assert translate(command) == translate(f"{command} -engine ctranslate2")
    run(f"export -model {copying_only} -output ct2")
    assert "a\ta\n" in Path("ct2/vmap.txt").read_text()


def test_a_word_is_looked_up_without_its_features():
    path = random_checkpoint(features=1, **TRANSFORMER)
    only_a_gives_h = Shortlist(np.array([], int), (np.arange(len(VOCAB) + 1) > 4).astype(int), np.array([11]))
    only_a_gives_h.store(path)
    write_lines("src", ["a￨x b￨y"])
    command = f"-model {path} -src src -shortlist -ban_unk_token -min_length 2 -max_length 2 -engine"
    assert [translate(f"{command} {engine}") for engine in ENGINES] == [["h h"]] * 2


def test_the_switch_is_no_section_of_a_config_file(toy, half_trained):
    write_lines("config.yaml", [f"model: {half_trained}", f"src: {toy}/test.src", "shortlist: true"])
    assert "run onmtlite shortlist" in refused("translate -config config.yaml")


@pytest.mark.parametrize(
    ("options", "named"), [({"copy_attn": True}, "-copy_attn"), ({"lambda_ctc": 1}, "CTC")]
)
def test_it_is_refused_where_it_cannot_narrow(options, named, toy):
    assert named in refused(f"translate -model {random_checkpoint(**options)} -src {toy}/test.src -shortlist")


def test_a_damaged_one_is_refused(copying_only, toy):
    shortlist = Shortlist.required_of(Checkpoint.open(copying_only))
    replace(shortlist, frequent=np.array([999])).store(copying_only)
    assert "damaged" in refused(f"translate -model {copying_only} -src {toy}/test.src -shortlist")


@pytest.mark.parametrize("engine", ENGINES)
def test_top_k_may_exceed_the_shortlist(engine, copying_only):
    write_lines("src", ["a b a"])
    sampling = "-random_sampling_topk 11 -seed 1 -n_best 5 -min_length 2 -ban_unk_token"
    outputs = translate(f"-model {copying_only} -src src -shortlist -engine {engine} {sampling}")
    assert set(" ".join(outputs).split()) == {"a", "b"}


def test_ctranslate2_searches_the_whole_vocabulary_after_a_prefix(copying_only):
    write_lines("src", ["a b a", "b b"])
    write_lines("prefixes", ["g h", "h"])
    command = f"-model {copying_only} -src src -engine ctranslate2 -tgt prefixes -tgt_file_prefix"
    command += " -block_ngram_repeat 1 -min_length 6 -max_length 6"
    assert translate(f"{command} -shortlist") == translate(command)
