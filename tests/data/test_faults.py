"""Data that would be lost, damaged or misread without a word."""

import json
import shutil
from pathlib import Path

import fsspec
import pytest

from onmtlite.checkpoint.format import Checkpoint
from onmtlite.data.opening import open_training_data
from onmtlite.data.prepared import open_prepared
from onmtlite.data.word_lists import read_word_list
from onmtlite.errors import UserError
from onmtlite.io.locks import locked
from onmtlite.options import Config
from tests.helpers import ROOT, SMALL_TRANSFORMER, made_up_sentences, refused, run, write_lines

PREPROCESS = "preprocess -train_src t -train_tgt t -save_data d"
TRAIN = f"train {SMALL_TRANSFORMER} -seed 1"


@pytest.fixture(autouse=True)
def _corpus():
    write_lines("t", made_up_sentences(40))


def block(**corpora):
    named = {name: {"path_src": "t", "path_tgt": "t"} | own for name, own in corpora.items()}
    return f"-data '{json.dumps(named)}'"


def test_a_second_preprocess_on_one_prefix_is_refused():
    with locked("d", "-save_data"):
        assert "Another run is writing to -save_data d" in refused(f"{PREPROCESS} -overwrite")
    run(PREPROCESS)


def test_a_flipped_bit_in_any_file_of_prepared_data_is_called_damage():
    run(f"{PREPROCESS} -valid_src t -valid_tgt t")
    paths = sorted(Path("d.shards").iterdir())
    assert len(paths) == 11
    for path in paths:
        whole = path.read_bytes()
        for place in (3, len(whole) // 2, len(whole) - 4):
            path.write_bytes(whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :])
            with pytest.raises(UserError, match=f"{path.name} is .*damaged"):
                open_prepared("d")
        path.write_bytes(whole)
    open_prepared("d")


def test_prepared_data_from_before_checksums_opens():
    manifest = next((ROOT / "tests/fixtures/format_1").rglob("manifest.json"))
    assert "checksum" not in manifest.read_text("utf-8")
    assert len(open_prepared(str(manifest.parent.with_suffix(""))).train)


def test_the_manifest_keeps_no_secret_of_a_url_and_every_token():
    url = "memory://user:hunter2@host/corpus?sig=hunter2"
    with fsspec.open(url, "w") as corpus:
        corpus.write("see https://example.org/?q=1\n")
    for files in (f"-train_src '{url}' -train_tgt '{url}'", block(a={"path_src": url, "path_tgt": url})):
        shutil.rmtree("out", ignore_errors=True)
        run(f"preprocess {files} -save_data out/d")
        assert "hunter2" not in Path("out/d.shards/manifest.json").read_text()
        assert open_prepared("out/d").train.text("src", 0) == "see https://example.org/?q=1"
        assert "up to date" in run(f"preprocess {files} -save_data out/d")


@pytest.mark.parametrize("way", ["raw", "block"])
def test_a_validation_pair_far_beyond_the_training_lengths_is_named(way, caplog):
    def report(words):
        write_lines("v", ["ka", "ka " * words])
        corpora = {name: {"path_src": path, "path_tgt": path} for name, path in (("a", "t"), ("valid", "v"))}
        raw = {"train_src": ["t"], "train_tgt": ["t"], "valid_src": "v", "valid_tgt": "v"}
        open_training_data(Config(raw if way == "raw" else {"data": json.dumps(corpora)}), cache="m").report()
        return caplog.text

    assert "far beyond" not in report(60)
    assert "v:2: with a src of length 24000, this validation pair is far beyond" in report(24000)


@pytest.mark.parametrize("name", ["valid_fr", "dev", "news-test", "Validation2"])
def test_a_training_corpus_that_is_named_as_if_held_out_is_a_warning(name):
    log = run(f"build_vocab {block(**{name: {}, 'devanagari': {}, 'latest': {}})} -src_vocab v -share_vocab")
    assert f"WARNING] The corpus {name} is trained on" in log
    assert log.count("is trained on") == 1


def test_validation_pairs_in_the_training_data_are_counted(monkeypatch):
    write_lines("t", (f"line {number}" for number in range(100)))
    write_lines("v", ["unseen", "line 99", "line 3"])
    write_lines("other", ["unseen", "line 98", "line 4"])
    warning = "WARNING] The training data holds 2 of the validation pairs, such as that on line 2"
    assert warning in run(f"{PREPROCESS} -valid_src v -valid_tgt v")
    assert "validation pairs" not in run(f"{PREPROCESS} -valid_src v -valid_tgt other -overwrite")
    monkeypatch.setattr("onmtlite.data.corpora.mixture.POOL_LINES", 32)
    write_lines("v", ["line 99"])
    log = run(f"{TRAIN} {block(a={}, valid={'path_src': 'v', 'path_tgt': 'v'})} -train_steps 9")
    assert log.count("holds 1 of the validation pairs") == 1


def test_one_file_of_pairs_given_as_both_sides_is_read_as_pairs():
    write_lines("pairs.txt", ["a b\tx", "", "c\ty z"])
    for target in ("pairs.txt", "./pairs.txt"):
        run(f"preprocess -train_src pairs.txt -train_tgt {target} -save_data d -overwrite")
        data = open_prepared("d").train
        assert [(data.text("src", n), data.text("tgt", n)) for n in range(2)] == [("a b", "x"), ("c", "y z")]


def test_a_file_of_pairs_given_as_one_side_is_named():
    write_lines("pairs.txt", ["a b\tx", "c\ty z"])
    write_lines("sources", ["a b", "c"])
    command = "preprocess -train_src sources -train_tgt pairs.txt -save_data d -overwrite"
    assert "WARNING] The lines of pairs.txt hold tabs" in run(command)
    assert "WARNING" not in run(f"{command} -tsv_columns 1 2")
    assert open_prepared("d").train.text("tgt", 1) == "y z"


def test_a_header_row_is_no_pair():
    write_lines("t.tsv", ["English\tGerman", "a\tx", "b\ty"])
    flags = "-tsv_header -skip_empty_level error"
    assert "train: kept 2 of 2 pairs" in run(f"preprocess -train_src t.tsv -save_data d {flags}")
    assert "a: kept 2 of 2 pairs" in run(f"{TRAIN} -data '{{a: {{path_src: t.tsv}}}}' {flags} -train_steps 1")


def test_lines_that_end_in_cr_are_named_in_a_streamed_corpus():
    Path("t").write_bytes(b"a\rb\rc\rd\n")
    write_lines("vocab", "abcd")
    assert "CR" in refused(f"{TRAIN} {block(a={})} -src_vocab vocab -share_vocab -train_steps 1")


@pytest.fixture
def base():
    """The prefix of a model with subwords, beside new text that has characters which it lacks."""
    run(
        f"{TRAIN} -train_src t -train_tgt t -subword bpe -subword_vocab_size 30 "
        "-train_steps 1 -save_model base"
    )
    write_lines("t", (f"{line} {{ ka }}" for line in made_up_sentences(10)))
    return Checkpoint.open("base_step_1.pt").lexicon


def test_a_checkpoints_prefix_gives_its_vocabulary(base):
    run(f"{PREPROCESS} -src_vocab base")
    assert open_prepared("d").lexicon == base


@pytest.mark.parametrize("data", ["-data d", "-train_src t -train_tgt t", block(a={})])
def test_update_vocab_adds_and_lists_the_tokens_that_a_checkpoint_lacks(base, data):
    run(f"{PREPROCESS} -src_vocab base_step_1.pt")
    log = run(f"train {data} -train_from base -update_vocab -train_steps 2 -save_model new")
    added = Checkpoint.open("new_step_2.pt").lexicon.tgt.vocab.words[len(base.tgt.vocab.words) :]
    assert added == ["{", "}"]
    assert "{ }" in log
    assert "0.0% of the tgt tokens are unknown" in log


def test_a_new_tag_gets_an_id_when_fine_tuning(base):
    data = block(a={}, back={"src_prefix": "<bt>", "transforms": ["prefix"]})
    log = run(f"train {data} -train_from base -train_steps 2 -save_model new")
    assert Checkpoint.open("new_step_2.pt").lexicon.src.vocab.words == [*base.src.vocab.words, "<bt>"]
    assert "<bt>" in log


def test_a_token_that_starts_with_a_byte_order_mark_reads_back():
    write_lines("t", ["a \ufeffb \ufeffb"])
    run(f"build_vocab {block(a={})} -src_vocab v -share_vocab")
    assert read_word_list("v") == ["\ufeffb", "a"]


def test_wrong_features_beyond_the_first_pool_are_found_before_training(monkeypatch):
    monkeypatch.setattr("onmtlite.data.corpora.mixture.POOL_LINES", 32)
    write_lines("src", [*["a￨X"] * 99, "a"])
    write_lines("t", ["a"] * 100)
    for path in ("v", "v_feat0"):
        write_lines(path, "aX")
    data = json.dumps({"a": {"path_src": "src", "path_tgt": "t"}})
    with pytest.raises(UserError, match="src:100: the token a should be a word and 1 feature"):
        open_training_data(Config({"data": data, "src_vocab": "v", "share_vocab": True, "n_src_feats": 1}))
