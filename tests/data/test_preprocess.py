import bz2
import gzip
import lzma
import os
import tracemalloc
from pathlib import Path

import pytest

from onmtlite.data.corpora import reader
from onmtlite.data.prepared import open_prepared
from tests.helpers import read_lines, refused, run, write_lines, write_reversal

PREPROCESS = "preprocess -train_src a.src -train_tgt a.tgt -save_data out/data"
SENTENCES = [
    "The cat sat, didn't it?",
    "Ein Bär maß 2 m² … ſo gut!",
    "Dogs bark at cats.",
    "Cats ignore dogs.",
]


def write_corpus(sources, targets, prefix="a"):
    write_lines(f"{prefix}.src", sources)
    write_lines(f"{prefix}.tgt", targets)


def stored_pairs(split="train"):
    data = getattr(open_prepared("out/data"), split)
    return [(data.text("src", example), data.text("tgt", example)) for example in range(len(data))]


def vocabularies():
    lexicon = open_prepared("out/data").lexicon
    return lexicon.src.vocab.words, lexicon.tgt.vocab.words


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("", (["c", "b", "a"], ["z", "a"])),
        ("-src_vocab_size 2 -tgt_words_min_frequency 3", (["c", "b"], ["z"])),
        ("-share_vocab -src_vocab_size 3", (["z", "a", "c"],) * 2),
        ("-src_vocab list.txt", (["q", "a"], ["z", "a"])),
        ("-vocab_size_multiple 7", (["c", "b", "a"], ["z", "a", "averyunlikelytoken0"])),
    ],
)
def test_vocabularies(flags, expected):
    write_corpus(["a b c", "b c c"], ["z z a", "z z a"])
    write_corpus(["new"], ["new"], "v")
    write_lines("list.txt", ["<unk>\t9", "q\t5", "", "a 3"])
    run(f"{PREPROCESS} -valid_src v.src -valid_tgt v.tgt {flags}")
    assert vocabularies() == expected


def test_text_that_spells_a_special_token_is_not_one():
    write_corpus(["a </s> <blank>"], ["<s> b"])
    run(PREPROCESS)
    assert open_prepared("out/data").train[0].src.tolist() == [4, 0, 0]


def test_dropped_pairs_are_counted_by_reason_with_the_flag_to_change():
    long = " ".join("x" * 60)
    write_corpus([long] * 80 + ["a"] * 17 + ["", " ", "a"], ["b"] * 80 + [long] * 10 + ["b"] * 9 + [""])
    log = run(PREPROCESS)
    assert "train: kept 7 of 100 pairs" in log
    assert "dropped 80 with a source longer than -src_seq_length 50" in log
    assert "dropped 10 with a target longer than -tgt_seq_length 50" in log
    assert "dropped 3 with an empty side" in log
    assert "WARNING] 93% of the train pairs were dropped" in log
    assert open_prepared("out/data").train.place(0) == "a.src:91"


def test_dropping_every_pair_fails_and_writes_nothing():
    write_corpus([" ".join("x" * 60)] * 100, ["b"] * 100)
    assert "100 with a source longer than -src_seq_length 50" in refused(PREPROCESS)
    assert set(os.listdir("out")) <= {".data.lock"}


def test_truncation_comes_before_the_filter_and_validation_is_filtered_only_if_asked():
    write_corpus(["a b c d", "a"], ["x y z", "x"])
    write_corpus(["a", "", "b"], ["x y z w", "x", "y"], "v")
    flags = "-valid_src v.src -valid_tgt v.tgt -src_seq_length_trunc 2 -src_seq_length 2 -tgt_seq_length 3"
    log = run(f"{PREPROCESS} {flags}")
    assert stored_pairs() == [("a b", "x y z"), ("a", "x")]
    assert stored_pairs("valid") == [("a", "x y z w"), ("b", "y")]
    assert "cut 1 at -src_seq_length_trunc" in log
    assert "valid: kept 2 of 3 pairs" in log
    assert (
        "valid tgt: 5 tokens, 20.00% unknown; length mean 2.5, median 1, 95th percentile 4, longest 4" in log
    )
    run(f"{PREPROCESS} {flags} -filter_valid -overwrite")
    assert stored_pairs("valid") == [("b", "y")]


@pytest.mark.parametrize(
    "text", ["a b\r\nc d\r\n", "\ufeffa b\nc d", "a\rb\nc\u2028d\n", "a\tb \n c\x85d\n", "a\x0bb\nc\x0cd\n"]
)
def test_only_a_line_feed_ends_a_line(text):
    write_corpus([], ["x", "y"])
    Path("a.src").write_bytes(text.encode())
    run(PREPROCESS)
    assert stored_pairs() == [("a b", "x"), ("c d", "y")]


@pytest.mark.parametrize(("sources", "targets"), [(10, 9), (2, 7)])
def test_unequal_files_are_named_with_their_counts(sources, targets):
    write_corpus(["a"] * sources, ["b"] * targets)
    assert f"a.src has {sources} lines but a.tgt has {targets}" in refused(PREPROCESS)
    assert "blank" not in refused(PREPROCESS)
    write_corpus(["a", "", " "], ["b"])
    assert "The extra lines are blank" in refused(PREPROCESS)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a\nBär\n".encode("latin-1"), "a.src:2: the line is not UTF-8"),
        ("a\nb\n".encode("utf-16-le"), "a.src:1: holds a NUL byte"),
        (b"a\n" + b"b" * 2**21, "a.src:2: the line is longer than"),
    ],
    ids=["latin-1", "utf-16", "endless"],
)
def test_bad_text_is_refused_and_earlier_output_survives(content, message):
    write_corpus(["a", "b"], ["x", "y"])
    run(PREPROCESS)
    Path("a.src").write_bytes(content)
    assert message in refused(f"{PREPROCESS} -overwrite")
    assert stored_pairs() == [("a", "x"), ("b", "y")]


@pytest.mark.parametrize(("suffix", "module"), [("gz", gzip), ("bz2", bz2), ("xz", lzma)])
def test_compressed_corpora_and_several_files(suffix, module):
    write_corpus(["a"], ["x"])
    Path(f"b.{suffix}").write_bytes(module.compress(b"b c\n"))
    command = f"preprocess -train_src a.src b.{suffix} -train_tgt a.tgt a.tgt -save_data out/data -overwrite"
    run(command)
    assert stored_pairs() == [("a", "x"), ("b c", "x")]
    os.truncate(f"b.{suffix}", 15)
    assert f"Cannot read b.{suffix}" in refused(command)


def test_earlier_output_is_kept_if_current_and_never_replaced_unasked():
    write_corpus(["a"], ["x"])
    run(PREPROCESS)
    assert "up to date" in run(PREPROCESS)
    assert "-overwrite" in refused(f"{PREPROCESS} -lower")
    write_corpus(["b c"], ["x"])
    assert "-overwrite" in refused(PREPROCESS)
    assert stored_pairs() == [("a", "x")]


@pytest.mark.parametrize("algorithm", ["bpe", "unigram", "char"])
@pytest.mark.parametrize("sharing", ["", "-share_vocab"])
def test_subwords_give_the_raw_text_back(algorithm, sharing):
    write_corpus(SENTENCES, SENTENCES[::-1])
    run(f"{PREPROCESS} -subword {algorithm} -subword_vocab_size 60 {sharing}")
    assert stored_pairs() == list(zip(SENTENCES, SENTENCES[::-1], strict=True))
    src = open_prepared("out/data").lexicon.src
    assert (
        src.tokenizer.decode(src.vocab.decode(src.ids(src.tokenizer.encode("The dogs sing"))))
        == "The dogs sing"
    )


def test_a_given_subword_model_is_applied():
    write_corpus(SENTENCES, SENTENCES)
    run(f"{PREPROCESS} -subword bpe -subword_vocab_size 60")
    learnt = open_prepared("out/data").lexicon.src.tokenizer
    Path("sp.model").write_bytes(learnt.sentencepiece)
    run(f"{PREPROCESS} -overwrite -tgt_subword_model sp.model")
    lexicon = open_prepared("out/data").lexicon
    assert (lexicon.src.tokenizer.sentencepiece, lexicon.tgt.tokenizer) == (None, learnt)
    assert learnt.decode(["▁Zürich", "▁QQ"]) == "Zürich QQ"  # pieces of another model, as copying gives them
    assert "not a SentencePiece model" in refused(f"{PREPROCESS} -overwrite -src_subword_model a.src")


def test_too_few_pieces_for_the_alphabet():
    write_corpus(SENTENCES, SENTENCES)
    assert "give at least" in refused(f"{PREPROCESS} -subword bpe -subword_vocab_size 10")


def test_lower_works():
    write_corpus(["A b", "a B"], ["Ä", "ä"])
    run(f"{PREPROCESS} -lower")
    assert vocabularies() == (["a", "b"], ["ä"])


def test_workers_write_what_one_process_writes(monkeypatch):
    monkeypatch.setattr(reader, "CHUNK_CHARACTERS", 500)
    write_reversal("a", 400)
    written = []
    for workers in (1, 2):
        run(f"{PREPROCESS} -subword bpe -subword_vocab_size 20 -overwrite -num_threads {workers}")
        written.append({path.name: path.read_bytes() for path in Path("out").rglob("*.*") if path.is_file()})
    assert written[0] == written[1]
    assert stored_pairs() == list(zip(read_lines("a.src"), read_lines("a.tgt"), strict=True))


@pytest.mark.parametrize("flags", ["", "-subword char -subword_sample_size 100"])
def test_memory_does_not_grow_with_the_corpus(monkeypatch, flags):
    def peak(pairs):
        write_reversal("a", pairs)
        tracemalloc.start()
        run(f"{PREPROCESS} -overwrite -num_threads 1 {flags}")
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak

    monkeypatch.setattr(reader, "CHUNK_CHARACTERS", 20_000)
    write_reversal("a", 10)
    run(f"{PREPROCESS} {flags}")  # the imports, which tracing would make slow
    assert peak(30_000) < 1.2 * peak(5000)
