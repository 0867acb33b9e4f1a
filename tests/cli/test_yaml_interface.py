"""OpenNMT-py 2 and 3's way of working, from one YAML file to translated text."""

import re
import shutil
from collections import Counter
from pathlib import Path

import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from onmtlite.checkpoint.format import Checkpoint
from tests.helpers import (
    QUICK_LEARNING,
    SMALL_TRANSFORMER,
    call,
    made_up_sentences,
    read_lines,
    refused,
    run,
    write_lines,
)

CONFIG = """\
save_data: run/example
src_vocab: run/vocab.src
tgt_vocab: run/vocab.tgt
overwrite: False
data:
    corpus_1:
        path_src: train.txt
        path_tgt: train.txt
    valid:
        path_src: valid.txt
        path_tgt: valid.txt
save_model: run/m
seed: 1
bucket_size: 1000
rnn_size: 32
subword_nbest: 1
"""
PIECES = "transforms: [sentencepiece, filtertoolong]\nsrc_subword_model: run/pieces\n"
LEARN = "build_vocab -config c.yaml -n_sample -1 -learn_subwords -learn_subwords_size 30"
TRAIN = f"train -config c.yaml {SMALL_TRANSFORMER} {QUICK_LEARNING}"


@pytest.fixture(autouse=True)
def _corpus():
    write_lines("train.txt", made_up_sentences(300))
    write_lines("valid.txt", made_up_sentences(10, seed=1))


def config(extra="", base=CONFIG):
    Path("c.yaml").write_text(base + extra)


def weights(path):
    return Checkpoint.open(path).tensors("model.")


def translation(flags="", src="valid.txt", model="run/m"):
    run(f"translate -model {model} -src {src} -beam_size 1 -max_length 12 -with_score {flags}")
    return read_lines("pred.txt")


def test_build_vocab_counts_the_sample_and_train_applies_cap_and_floor():
    config()
    assert "reading only the first 100 lines" in run("build_vocab -config c.yaml -n_sample 100")
    counts = Counter(" ".join(read_lines("train.txt")[:100]).split())
    listed = [line.split("\t") for line in read_lines("run/vocab.tgt")]
    assert {token: int(count) for token, count in listed} == counts
    assert [int(count) for _, count in listed] == sorted(counts.values(), reverse=True)
    assert "add -overwrite" in refused("build_vocab -config c.yaml")
    run(f"{TRAIN} -train_steps 1 -src_vocab_size 5 -tgt_words_min_frequency 3")
    lexicon = Checkpoint.open("run/m_step_1.pt").lexicon
    assert lexicon.src.vocab.words == [token for token, _ in listed[:5]]
    assert set(lexicon.tgt.vocab.words) == {token for token, count in counts.items() if count >= 3}


@pytest.mark.parametrize(
    "transforms",
    [
        PIECES,
        "transforms: [bpe]\nsrc_subword_model: run/pieces\n",
        "transforms: [onmt_tokenize]\nsrc_subword_model: run/pieces\nsrc_subword_type: bpe\n"
        "tgt_subword_type: bpe\nsrc_onmttok_kwargs: {mode: aggressive, joiner_annotate: true}\n",
    ],
    ids=["sentencepiece", "bpe", "onmt_tokenize"],
)
def test_the_checkpoint_alone_translates_raw_text_and_old_flags_apply_once(transforms):
    config(f"{transforms}share_vocab: true\n")
    run(LEARN)
    run(f"{TRAIN} -train_steps 20")
    with_flags = translation("-config c.yaml")
    tokenizer = Checkpoint.open("run/m_step_20.pt").lexicon.src.tokenizer
    shutil.move("run/m_step_20.pt", "alone.pt")
    shutil.rmtree("run")
    assert translation(model="alone.pt") == with_flags == translation("-config c.yaml", model="alone.pt")
    assert not re.search("▁|@@|￭|<unk>", "".join(with_flags))

    write_lines("split.txt", (" ".join(tokenizer.encode(line)) for line in read_lines("valid.txt")))
    split = [line.split("\t") for line in translation(src="split.txt", model="alone.pt")]
    assert [f"{tokenizer.decode(text.split())}\t{score}" for text, score in split] == with_flags


def test_a_model_without_subwords_takes_them_from_translates_flags():
    config(PIECES)
    run(f"{LEARN} -dump_samples")
    shutil.copy("run/samples/corpus_1.src", "train.txt")
    config()
    run(f"{TRAIN} -train_steps 20")
    write_lines("raw.txt", made_up_sentences(5))
    write_lines("split.txt", read_lines("train.txt")[:5])
    raw = translation("-transforms sentencepiece -src_subword_model run/pieces", src="raw.txt")
    assert raw == [line.replace(" ", "").replace("▁", " ").strip() for line in translation(src="split.txt")]


def test_a_resumed_run_with_sampling_and_stages_equals_an_unbroken_one():
    config(
        f"{PIECES}src_subword_nbest: -1\nsrc_subword_alpha: 0.2\naccum_count: [1, 2]\naccum_steps: [0, 4]\n",
        base=CONFIG.replace(
            "data:\n", "data:\n    whole: {path_src: valid.txt, path_tgt: valid.txt, transforms: []}\n"
        ),
    )
    run(LEARN)
    train = f"{TRAIN} -train_steps 9 -save_checkpoint_steps 3 -dropout 0.1 0.3 -dropout_steps 0 2"
    run(train)
    run(f"{train} -train_from run/m_step_3.pt -save_model resumed")
    torch.testing.assert_close(weights("resumed_step_9.pt"), weights("run/m_step_9.pt"), rtol=0, atol=0)


def test_values_change_after_their_steps():
    config()
    run("build_vocab -config c.yaml")
    train = f"{TRAIN} -train_steps 3 -save_checkpoint_steps 1 -batch_size 10 -report_every 1"
    log = run(f"{train} -accum_count 1 3 -accum_steps 0 2")
    assert re.findall(r"sents: +(\d+)", log) == ["10", "10", "30"]
    run(f"{train} -save_model plain")
    for flag in ("dropout", "attention_dropout"):
        run(f"{train} -{flag} 0 0.5 -dropout_steps 0 2 -save_model {flag}")
        torch.testing.assert_close(weights(f"{flag}_step_2.pt"), weights("plain_step_2.pt"))
        with pytest.raises(AssertionError):
            torch.testing.assert_close(weights(f"{flag}_step_3.pt"), weights("plain_step_3.pt"))
    assert "-dropout_steps needs as many" in refused(f"{train} -dropout 0.1 0.2")


def test_tags_choose_among_corpora_and_stay_out_of_the_output():
    write_lines("x.txt", ["x"] * 300)
    write_lines("y.txt", ["y"] * 300)
    corpora = "".join(
        f"  {n}: {{path_src: train.txt, path_tgt: {n}.txt, src_prefix: <{n}>, tgt_prefix: T{n}}}\n"
        for n in "xy"
    )
    config(
        base=f"data:\n{corpora}transforms: [prefix]\nsrc_vocab: v\nshare_vocab: true\n"
        "save_model: run/m\nseed: 1\n"
    )
    run("build_vocab -config c.yaml")
    run(f"{TRAIN} -train_steps 30")
    write_lines("tagged.txt", [f"<y> {line}" for line in read_lines("valid.txt")])
    write_lines("starts.txt", ["Ty"] * 10)
    for flags, word in (
        ("-src_prefix <x>", "x"),
        ("-src_prefix <y>", "y"),
        ("-src_prefix <x> -src tagged.txt", "y"),
        ("-src_prefix <y> -tgt_prefix Ty -tgt_file_prefix", "y"),
        ("-src_prefix <y> -tgt_prefix Tx -tgt starts.txt -tgt_file_prefix", "y"),
    ):
        assert {line.split("\t")[0] for line in translation(flags)} == {word}, flags


def test_a_tag_of_one_corpus_is_no_default_and_is_never_split():
    tagged = "src_prefix: <BT>, transforms: [sentencepiece, prefix]"
    extra = f"    back: {{path_src: train.txt, path_tgt: train.txt, {tagged}}}\n"
    config(PIECES, base=CONFIG.replace("    valid:\n", f"{extra}    valid:\n"))
    run(LEARN)
    run(f"{TRAIN} -train_steps 1")
    pieces = Checkpoint.open("run/m_step_1.pt").lexicon.src.tokenizer.encode("kalo")
    assert "<BT>" not in pieces
    for line, flags in (
        ("<BT> kalo", ""),
        (" ".join(["<BT>", *pieces]), ""),
        (" ".join(pieces), "-src_prefix <BT>"),
    ):
        write_lines("one.txt", [line])
        assert f"SENT 1: {['<BT>', *pieces]}" in run(
            f"translate -model run/m -src one.txt -max_length 1 -verbose {flags}"
        )


def test_a_vocabulary_that_does_not_suit_the_transforms_is_a_warning():
    config(PIECES)
    run(LEARN)
    config()
    assert re.search(r"WARNING\]  \* \d+.\d% of the src tokens are unknown", run(f"{TRAIN} -train_steps 1"))


def test_features_in_side_files_equal_inline_ones():
    words = [line.split() for line in read_lines("train.txt")]
    write_lines("sizes.txt", (" ".join(str(len(word)) for word in line) for line in words))
    write_lines("inline.txt", (" ".join(f"{word}￨{len(word)}" for word in line) for line in words))
    results = []
    for corpus, extra, flags in (
        ("path_src: inline.txt", "n_src_feats: 1", "-src inline.txt"),
        (
            "path_src: train.txt, src_feats: {size: sizes.txt}",
            "src_feats_vocab: {size: v.size}",
            "-src train.txt -src_feats \"{'size': 'sizes.txt'}\"",
        ),
    ):
        data = f"data: {{a: {{{corpus}, path_tgt: train.txt}}}}\n"
        config(f"src_vocab: v\ntgt_vocab: w\nseed: 1\n{extra}\n", base=data)
        run("build_vocab -config c.yaml -overwrite")
        run(f"{TRAIN} -train_steps 2 -save_model m{len(results)}")
        results.append(translation(flags, model=f"m{len(results)}"))
    assert results[0] == results[1]
    assert read_lines("v_feat0") == read_lines("v.size")


def test_fine_tuning_keeps_the_checkpoints_subwords_and_may_extend_its_vocabulary():
    config(PIECES)
    run(LEARN)
    run(f"{TRAIN} -train_steps 2")
    old = Checkpoint.open("run/m_step_2.pt")
    write_lines("train.txt", (f"{line} zz" for line in made_up_sentences(50)))
    config()
    log = run("train -config c.yaml -train_from run/m_step_2.pt -train_steps 3")
    assert 1 < float(re.search(r"([\d.]+)% of the src tokens are unknown", log)[1]) < 20
    assert Checkpoint.open("run/m_step_3.pt").lexicon == old.lexicon

    config(PIECES)
    run("build_vocab -config c.yaml -overwrite")
    log = run("train -config c.yaml -train_from run/m_step_2.pt -train_steps 3 -update_vocab -save_model new")
    assert "0.0% of the src tokens are unknown" in log
    assert Checkpoint.open("new_step_3.pt").lexicon.tgt.vocab.words == [
        *old.lexicon.tgt.vocab.words,
        "zz",
        "z",
    ]
    run(f"{LEARN} -overwrite")
    assert "other subwords" in refused("train -config c.yaml -train_from run/m_step_2.pt -save_model other")


def test_logs_and_curves_have_opennmt_3s_form_and_dead_keys_are_noted():
    config("src_seq_length: 3\nbatch_type: tokens\nvalid_batch_size: 20\n")
    run("build_vocab -config c.yaml")
    log = run(f"{TRAIN} -train_steps 2 -tensorboard")
    progress = (
        r"Step  2/    2; acc: \d+\.\d; ppl: +\d+\.\d; xent: \d\.\d; lr: \d\.\d{5}; sents: +24; "
        r"bsz:   48/  60/12; +\d+/ *\d+ tok/s; +\d+ sec;\n"
    )
    assert re.search(progress, log)
    for note in (
        "Train perplexity",
        "-subword_nbest has no effect",
        "Reading -rnn_size",
        "no effect: -src_seq_length.",
    ):
        assert note in log
    assert Checkpoint.open("run/m_step_2.pt").training["options"]["valid_batch_type"] == "tokens"
    tags = EventAccumulator(str(next(Path("runs/onmt").iterdir()))).Reload().Tags()["scalars"]
    names = ("xent", "ppl", "accuracy", "tgtper", "lr")
    assert set(tags) == {f"{prefix}/{name}" for prefix in ("progress", "train", "valid") for name in names}
    log = run("translate -model run/m -src valid.txt -max_length 3")
    assert re.search(r"PRED SCORE: -\d+\.\d{4}, PRED PPL: \d+\.\d\d NB SENTENCES: 10\n", log)


def test_train_with_n_sample_writes_samples_and_no_model():
    config("transforms: [suffix]\ntgt_suffix: END\n")
    assert "Nothing was trained" in run("train -config c.yaml -n_sample 2")
    assert read_lines("run/samples/corpus_1.tgt") == [f"{line} END" for line in made_up_sentences(2)]
    assert not list(Path("run").glob("*.pt"))


def test_empty_lines_follow_skip_empty_level():
    write_lines("train.txt", ["a b", " ", "c"])
    config()
    run("build_vocab -config c.yaml")
    assert "WARNING] corpus_1: dropped 1 with an empty side" in run(f"{TRAIN} -train_steps 1")
    assert "dropped" not in run(f"{TRAIN} -train_steps 1 -save_model b -skip_empty_level silent")
    assert "train.txt:2: the line is empty" in refused(f"{TRAIN} -save_model c -skip_empty_level error")


def test_empty_lines_beyond_the_first_pool_are_counted_at_the_start(monkeypatch):
    monkeypatch.setattr("onmtlite.data.corpora.mixture.POOL_LINES", 32)
    write_lines("train.txt", ["", *made_up_sentences(316), "a", "\r", ""])
    config()
    run("build_vocab -config c.yaml")
    assert "3 of the 320 lines of train.txt are empty" in run(f"{TRAIN} -train_steps 1")


def test_a_bad_line_met_late_costs_no_training(monkeypatch):
    monkeypatch.setattr("onmtlite.data.corpora.mixture.POOL_LINES", 32)
    monkeypatch.setattr("onmtlite.data.opening.REPORT_SAMPLE", 1)
    config()
    run("build_vocab -config c.yaml")
    write_lines("train.txt", [*made_up_sentences(319), ""])
    status, log = call(f"{TRAIN} -skip_empty_level error")
    assert status == 1
    assert re.search(r"Saving checkpoint run/m_step_\d+\.pt\n.*train.txt:320: the line is empty", log)


def test_alignments_and_a_shortlist_come_from_the_corpora():
    write_lines("links.txt", ["0-0 1-1"] * 300)
    config(base=CONFIG.replace("path_tgt: train.txt", "path_tgt: train.txt\n        path_align: links.txt"))
    run("build_vocab -config c.yaml")
    assert "; align: " in run(f"{TRAIN} -train_steps 1 -lambda_align 0.5")
    assert "moves tokens" in refused(f"{TRAIN} -lambda_align 0.5 -transforms tokendrop -save_model b")
    run("shortlist -config c.yaml -model run/m")
    run("release_model -m run/m -o released.pt")
    assert not Checkpoint.open("released.pt").training
    assert translation("-shortlist", model="released.pt") == translation("-shortlist")


def test_a_saved_config_reads_back():
    config(base=CONFIG.replace("corpus_1:", "corpus_1: &first").replace("path_tgt: valid.txt", "<<: *first"))
    run(f"{TRAIN} -train_steps 1 -dropout 0.1 0.2 -dropout_steps 0 5 -save_config saved.yaml")
    assert "train.txt has 300" in refused("train -config saved.yaml").replace(
        "valid.txt has 10 lines but ", ""
    )


@pytest.mark.parametrize(
    ("old", "new", "problem"),
    [
        (
            "path_tgt: train.txt",
            "path_trg: train.txt",
            "c.yaml:8: a corpus has no key path_trg. Did you mean path_tgt?",
        ),
        ("path_tgt: train.txt", "weight: 2", "train.txt:1: there is no tab"),
        ("path_tgt: train.txt", "weight: 0.5", "c.yaml:8: weight 0.5"),
        ("path_tgt: train.txt", "path_txt: a", "c.yaml:8: path_txt is not supported"),
        ("    valid:\n", "", "c.yaml:9: path_src was already set to another value at c.yaml:7"),
        ("seed: 1", "transforms: [bart]", "c.yaml:13: transforms bart: bart is not supported"),
        ("seed: 1", "transforms: [sentence_piece]", "There is no -transforms sentence_piece"),
        ("seed: 1", "hiden_size: 8", "Did you mean hidden_size?"),
        ("tgt_vocab: run/vocab.tgt", "", "needs -tgt_vocab, or -share_vocab"),
        ("run/vocab.src", "missing", "run onmt_build_vocab"),
        ("path_src: train.txt", "path_src: nowhere", "Cannot read nowhere"),
    ],
)
def test_mistakes_in_the_file_are_named(old, new, problem):
    config()
    run("build_vocab -config c.yaml")
    config(base=CONFIG.replace(old, new))
    assert problem in refused("train -config c.yaml")


def test_build_vocab_never_writes_over_a_corpus():
    config(base=CONFIG.replace("run/vocab.src", "train.txt"))
    assert "train.txt would overwrite the -data file" in refused("build_vocab -config c.yaml -overwrite")


def test_named_prepared_corpora_are_mixed_by_weight():
    write_lines("x.txt", ["x"] * 50)
    write_lines("y.txt", ["y y y"] * 350)
    run("preprocess -train_src x.txt y.txt -train_tgt x.txt y.txt -train_ids x y -save_data d")
    train = f"train -data d {SMALL_TRANSFORMER} -train_steps 1 -batch_size 400 -log_style yaml"
    assert "bsz:  600/1000/400" in run(f"{train} -data_ids x y -data_weights 3 1")
    assert "bsz:   50/ 100/50" in run(f"{train} -data_ids x -save_model x")
    assert "not among preprocess's -train_ids (x, y)" in refused(f"{train} -data_ids z -save_model z")
