"""Inputs that translate could get wrong without a word, and runs that stop halfway."""

import wave
from pathlib import Path

import pytest

from onmtlite.data.lexicon import Lexicon, Side
from onmtlite.data.tokenizer import Tokenizer
from onmtlite.inference.ctranslate2_engine import CTranslate2Engine
from onmtlite.inference.native_engine import NativeEngine
from onmtlite.vocab import Vocab
from tests.helpers import TRANSFORMER, VOCAB, call, read_lines, refused, run, write_lines
from tests.inference.checkpoints import SOURCES, random_checkpoint, translate

QUICK = "-beam_size 1 -max_length 3"


def test_an_interrupted_run_keeps_the_old_output_and_names_the_partial_one(monkeypatch):
    search, searches = NativeEngine.search, []

    def interrupted(*arguments):
        searches.append(None)
        if len(searches) == 3:
            raise KeyboardInterrupt
        return search(*arguments)

    write_lines("src", SOURCES)
    flags = f"-model {random_checkpoint()} -src src -batch_size 1 {QUICK}"
    whole = translate(flags)
    write_lines("pred.txt", ["precious"])
    monkeypatch.setattr(NativeEngine, "search", interrupted)
    status, log = call(f"translate {flags}")
    assert status != 0
    assert "the partial result is in" in log
    assert (read_lines("pred.txt"), read_lines("pred.partial.txt")) == (["precious"], whole[:2])


def test_mistyped_tags_are_named_with_those_that_the_model_knows():
    lexicon = Lexicon(Side(Tokenizer(), Vocab(["<2de>", "<2fr>", *"ab"])), Side(Tokenizer(), VOCAB))
    command = f"translate -model {random_checkpoint(lexicon=lexicon)} -src src {QUICK}"
    write_lines("src", ["<2de> a b", "<2es> a b", "<2fr> b", "<2fr>a b"])
    log = run(command)
    assert "src, lines 2, 4: <2es> is not a tag that the model knows" in log
    assert "are <2de>, <2fr>." in log
    write_lines("src", ["<2de> a b", "a b"])
    assert "not a tag" not in run(command)


def test_a_table_under_any_name_gives_the_same_scores(toy, half_trained):
    pairs = zip(read_lines(toy / "test.src"), read_lines(toy / "test.tgt"), strict=True)
    rows, scores = list(map("\t".join, pairs)), []
    for name in ("pairs.tsv", "pairs.txt"):
        write_lines(name, rows)
        log = run(f"translate -model {half_trained} -src {name} -tgt {name} -report_bleu -beam_size 1")
        scores.append((read_lines("pred.txt"), log.partition(">> BLEU = ")[2].split()[0]))
    assert scores[0] == scores[1]
    assert "hold tabs" in run(f"translate -model {half_trained} -src pairs.txt {QUICK}")


def test_a_header_is_not_scored_and_cr_line_ends_are_named():
    write_lines("t.tsv", ["source\ttarget", "a b\tb a", "c\tc"])
    command = f"translate -model {random_checkpoint()} {QUICK}"
    assert "(of 2 lines)" in run(f"{command} -src t.tsv -tgt t.tsv -tsv_header -report_wer")
    Path("mac").write_bytes(b"a b\rc\rd\n")
    assert "lines end in CR alone" in refused(f"{command} -src mac")


def test_a_prefix_names_the_better_checkpoint_and_can_ask_for_it():
    write_lines("src", SOURCES)
    record = {"best_saved": {"step": 1, "ppl": 44.0}}
    best, newest = (random_checkpoint(step=step, training=record) for step in (1, 2))
    by_name = {name: translate(f"-model {name} -src src -with_score {QUICK}") for name in (best, newest)}
    assert by_name[best] != by_name[newest]
    assert translate(f"-model m:best -src src -with_score {QUICK}") == by_name[best]
    assert f"The best in validation is {best}" in run(f"translate -model m -src src -with_score {QUICK}")
    assert read_lines("pred.txt") == by_name[newest]


@pytest.mark.parametrize(("name", "engine"), [("native", NativeEngine), ("ctranslate2", CTranslate2Engine)])
def test_a_very_long_line_is_named_and_has_its_own_batch(name, engine, monkeypatch):
    search, batches = engine.search, []

    def noting(self, sources, *rest):
        batches.append([example.length for example in sources.examples])
        return search(self, sources, *rest)

    monkeypatch.setattr(engine, "search", noting)
    write_lines("src", [*["a b"] * 20, "c " * 400])
    model = random_checkpoint(training={"longest_source": 50}, **TRANSFORMER)
    log = run(f"translate -model {model} -src src -engine {name} {QUICK}")
    assert "src, line 21: far longer than the model's training sources" in log
    assert batches == [[400], [2] * 20]


def test_a_recording_or_an_exported_folder_is_called_what_it_is():
    with wave.open("clip.wav", "wb") as clip:
        clip.setparams((1, 2, 8000, 0, "NONE", ""))
        clip.writeframes(bytes(range(256)))
    model = random_checkpoint(**TRANSFORMER)
    assert "-data_type audio" in refused(f"translate -model {model} -src clip.wav")
    run(f"export -model {model} -output exported")
    write_lines("src", SOURCES)
    assert "CTranslate2" in refused("translate -model exported -src src")


def test_a_saved_config_shows_what_the_checkpoint_sets():
    model = random_checkpoint(training={"options": {"log_style": "yaml"}})
    write_lines("src", SOURCES)
    run(f"translate -model {model} -src src -save_config saved.yaml")
    assert "log_style: yaml" in Path("saved.yaml").read_text().partition(f"From the checkpoint {model}")[2]
    assert "NB SENTENCES: 3" in run(f"translate -model {model} -src src {QUICK}")
    assert "PRED AVG SCORE" in run(f"translate -model {model} -src src {QUICK} -log_style classic")
