"""Decoding pretrained models, against transformers' `generate` on tiny ones with random weights."""

import json
from functools import cache
from pathlib import Path

import pytest
from safetensors.torch import load_file, save_file

from onmtlite import Translator
from onmtlite.search.huggingface import search_defaults, unsupported_settings
from tests.helpers import read_lines, refused, run, write_lines
from tests.pretrained_models import ENGLISH, LANGUAGES, copy_of, reference, reference_tokenizer, tiny_folder

LONGEST = 12
SEARCHES = [
    {},
    {"num_beams": 4},
    {"num_beams": 3, "length_penalty": 2.0, "early_stopping": True, "min_length": 4},
    {"num_beams": 4, "length_penalty": 0.5, "no_repeat_ngram_size": 2, "forced_eos_token_id": 2},
    {"num_beams": 2, "length_penalty": 0.0, "renormalize_logits": True, "suppress_tokens": [*range(5, 150)]},
    {"no_repeat_ngram_size": 2, "min_new_tokens": 5},
]


def languages(kind):
    return dict(zip(("src_lang", "tgt_lang"), LANGUAGES.get(kind, ()), strict=False))


@cache
def tokenizer_of(kind):
    return reference_tokenizer(tiny_folder(kind), kind)


def generated(folder, kind, count=1):
    """Each line's `count` best outputs as ids without the start and the end, and what `generate` returns."""
    model, tokenizer = reference(folder), tokenizer_of(kind)
    options = {"max_new_tokens": LONGEST, "max_length": None, "num_return_sequences": count}
    batch = tokenizer(ENGLISH, return_tensors="pt", padding=True)
    found = model.generate(**batch, **options, return_dict_in_generate=True, output_scores=True)
    end = model.config.eos_token_id
    return [ids[: [*ids, end].index(end)] for ids in found.sequences[:, 1:].tolist()], found


def with_generation(kind, settings):
    path = copy_of(kind, "model") / "generation_config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | settings))
    return path.parent


def end_earlier(folder):
    """Raise the end token's bias until it is the likeliest at a fifth of the positions."""
    tokenizer = tokenizer_of("bart")
    batch = tokenizer(ENGLISH, text_target=ENGLISH, return_tensors="pt", padding=True)
    logits = reference(folder)(**batch).logits.detach()
    weights = load_file(path := folder / "model.safetensors")
    gaps = logits.amax(dim=-1) - logits[..., tokenizer.eos_token_id]
    weights["final_logits_bias"][0, tokenizer.eos_token_id] += gaps.quantile(0.2)
    save_file(weights, path, {"format": "pt"})


def our_outputs(folder, **options):
    translator = Translator.load(folder, max_length=LONGEST, **options)
    vocab = translator._model.lines.lexicon.tgt.vocab
    found = [each for translation in translator.translate(ENGLISH) for each in translation.hypotheses]
    return [vocab.encode(each.tokens) for each in found], found


@pytest.mark.parametrize("settings", SEARCHES, ids=lambda settings: ",".join(settings))
def test_search_follows_the_generation_config(settings):
    folder = with_generation("bart", settings)
    end_earlier(folder)
    beams = settings.get("num_beams", 1)
    expected, theirs = generated(folder, "bart", beams)
    assert len(set(map(len, expected))) > 1
    assert our_outputs(folder)[0] == expected[::beams]
    if beams > 1:
        ids, found = our_outputs(folder, n_best=beams)
        assert ids == expected
        assert [each.score for each in found] == pytest.approx(theirs.sequences_scores.tolist(), abs=1e-4)


def test_a_forced_start_costs_nothing_in_the_gold_score():
    tokenizer, model = tokenizer_of("nllb"), reference(tiny_folder("nllb"))
    batch = tokenizer(ENGLISH[0], text_target=ENGLISH[1], return_tensors="pt")
    log_probs = model(**batch).logits.log_softmax(-1).gather(2, batch["labels"][..., None])
    (score,) = Translator.load(tiny_folder("nllb"), **languages("nllb")).score(ENGLISH[:1], ENGLISH[1:2])
    assert score == pytest.approx(log_probs[0, 1:].sum().item(), abs=1e-3)


def test_flags_win_and_the_saved_config_shows_the_rest():
    folder = with_generation(
        "t5", {"num_beams": 3, "min_length": 9, "length_penalty": 2, "repetition_penalty": 2}
    )
    write_lines("src", ENGLISH[:2])
    command = f"translate -model {folder} -src src -beam_size 2 -max_length 4 -length_penalty none"
    log = run(command)
    assert "-beam_size 2 -beam_style transformers -max_length 4 -length_penalty none," in log
    assert "asks for repetition_penalty=2" in log
    assert len(read_lines("pred.txt")) == 2
    run(f"translate -model {folder} -src src -beam_size 2 -save_config saved.yaml")
    flags, _, stored = Path("saved.yaml").read_text().partition("From the checkpoint")
    assert ("beam_size: 2" in flags, "# min_length: 8" in stored, "beam_size" in stored) == (
        True,
        True,
        False,
    )
    (translation,) = Translator.load(folder).translate(ENGLISH[:1], max_length=4)
    assert len(translation.hypotheses[0].tokens) <= 4


def test_a_default_that_would_cut_or_pad_outputs_is_not_taken_over():
    summarising = {"min_length": 56, "max_length": 142}
    assert search_defaults(summarising).keys() & summarising.keys() == {"min_length"}
    assert not search_defaults(summarising, is_fine_tuned=True).keys() & summarising.keys()
    assert search_defaults({"max_length": 512})["max_length"] == 511
    assert not unsupported_settings({"repetition_penalty": 1.0, "bad_words_ids": [[5]], "typical_p": 0.5})


def test_learned_positions_limit_sources_and_outputs():
    write_lines("src", [ENGLISH[0], "a " * 300])
    command = f"translate -model {tiny_folder('bart')} -src src"
    assert "-max_length can be at most" in refused(f"{command} -max_length 300")
    assert "line 2: too large for memory or for the model's 256 positions" in refused(
        f"{command} -max_length 3"
    )
