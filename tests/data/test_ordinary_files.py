"""Files as people, Windows and spreadsheets save them."""

import csv
import gzip
import re
import unicodedata
from pathlib import Path

import pytest
import yaml

from onmtlite import Translator
from onmtlite.checkpoint.format import Checkpoint
from onmtlite.data.lexicon import Lexicon, Side
from onmtlite.data.prepared import open_prepared
from onmtlite.data.tokenizer import Tokenizer
from onmtlite.data.transforms.bpe import BytePairs
from onmtlite.data.word_lists import read_word_list
from onmtlite.data.word_vectors import read_word_vectors
from onmtlite.errors import UserError
from onmtlite.inference.sentences import read_phrase_table
from onmtlite.vocab import Vocab
from tests.helpers import read_lines, refused, run, write_lines, write_reversal
from tests.inference.checkpoints import random_checkpoint, translate
from tests.media import write_media

PAIRS = [("café au lait", "Milchkaffee"), ('"Go," he said', "„Geh“, sagte er"), ("a b c", "ä ö ü")]
SOURCES, TARGETS = (list(side) for side in zip(*PAIRS, strict=True))
SAVINGS = {
    "windows": lambda lines: "".join(f"{line}\r\n" for line in lines).encode("utf-8-sig"),
    "no last line end": lambda lines: "\n".join(lines).encode(),
    "spaces around": lambda lines: "".join(f" {line}  \n" for line in lines).encode(),
}
SAVINGS_OF_LISTS = SAVINGS | {
    "blank rows": lambda lines: "".join(f"\n{line}\n \t\n" for line in lines).encode(),
    "tabs": lambda lines: "".join(f"{line}\t\n".replace(" ", "\t") for line in lines).encode(),
}
TINY = "-rnn_size 8 -word_vec_size 8 -train_steps 1 -seed 1"


def prepared(flags):
    run(f"preprocess {flags} -save_data d -overwrite")
    data = open_prepared("d").train
    return [(data.text("src", number), data.text("tgt", number)) for number in range(len(data))]


def trained_on(corpus, flags=""):
    Path("c.yaml").write_text(yaml.safe_dump({"data": {"c": corpus}, "src_vocab": "v", "share_vocab": True}))
    run(f"build_vocab -config c.yaml -overwrite {flags}")
    run(f"train -config c.yaml {TINY} {flags}")
    return Path("v").read_bytes(), Checkpoint.open("model_step_1.pt").tensors("model.")[
        "generator.projection.weight"
    ].tolist()


@pytest.fixture
def clean():
    write_lines("clean.src", SOURCES)
    write_lines("clean.tgt", TARGETS)
    return {"path_src": "clean.src", "path_tgt": "clean.tgt"}


@pytest.mark.parametrize("save", SAVINGS.values(), ids=SAVINGS)
def test_corpora_and_alignments(clean, save):
    for name, lines in {"src": SOURCES, "tgt": TARGETS, "links": ["0-0", "0-0 2-1", "2-2"]}.items():
        Path(name).write_bytes(save(lines))
    assert prepared("-train_src src -train_tgt tgt -train_align links") == PAIRS
    assert open_prepared("d").train[1].links.tolist() == [[0, 0], [2, 1]]
    assert trained_on({"path_src": "src", "path_tgt": "tgt"}) == trained_on(clean)


@pytest.mark.parametrize("save", SAVINGS_OF_LISTS.values(), ids=SAVINGS_OF_LISTS)
def test_vocabularies_vectors_and_phrase_tables(save):
    Path("file").write_bytes(save(["é 9", "b 5", "c 1"]))
    assert read_word_list("file", 2) == ["é", "b"]
    assert read_word_vectors("file", [Vocab("éc")]).table(Vocab("éc"), "src")[4:].tolist() == [[9], [1]]
    Path("file").write_bytes(save(["é ||| x y", "b|||z"]))
    assert read_phrase_table("file", None) == {"é": "x y", "b": "z"}


@pytest.mark.parametrize("save", SAVINGS.values(), ids=SAVINGS)
def test_media_lists_and_configs(save):
    write_reversal("t", 3)
    write_media("t", "img")
    expected = list(zip(read_lines("t.src"), read_lines("t.tgt"), strict=True))
    Path("list").write_bytes(save(read_lines("t.src")))
    Path("c.yaml").write_bytes(
        save(["Data_Type: IMG", "", "train-src: list  # pictures", "TRAIN_TGT: 't.tgt'"])
    )
    assert prepared("-config c.yaml") == expected


@pytest.mark.parametrize(
    ("lines", "read", "message"),
    [
        (["token\tcount", "a\t3", "b\t2"], read_word_list, "file:1: only this line has no count"),
        (["a,3", "b,2", "c,1"], read_word_list, "not a comma or semicolon"),
        (['"a"\t3', '"b"\t2', '"c"\t1'], read_word_list, "file:2: every token is in quotes"),
        (["My vectors", "a 0.5 1"], lambda path: read_word_vectors(path, [Vocab("a")]), "file:1: .* title"),
        (["a,0.5,1"], lambda path: read_word_vectors(path, [Vocab("a")]), "file:1: .* spaces between"),
        (["a 0,5 1,5"], lambda path: read_word_vectors(path, [Vocab("a")]), "file:1: .* decimal points"),
        (["Phrases", "a|||b"], lambda path: read_phrase_table(path, None), "file:1: expected one source"),
    ],
)
def test_titles_and_other_separators_are_named(lines, read, message):
    write_lines("file", lines)
    with pytest.raises(UserError, match=message):
        read("file")


@pytest.mark.parametrize(
    ("content", "flags", "message"),
    [
        (
            "a\nb\né".encode("cp1252"),
            "",
            "text:3: the line is not UTF-8; save the file as UTF-8, or name its -encoding",
        ),
        ("a\nb".encode("utf-16"), "", "text:1: the line is not UTF-8"),
        ("a\nb".encode("utf-16-le"), "", "text:1: holds a NUL byte"),
        (b"a\nb", "-encoding utf-16", "text:1: the line is not UTF-16"),
        (b"a\n\x81", "-encoding windows-1252", "text:2: the line is not CP1252"),
        ("é".encode("utf-8-sig"), "-encoding latin-1", "text:1: the line is not ISO8859-1"),
        (b"a\rb\r", "", "text:1: lines end in CR alone"),
        (b"a", "-encoding ansii", "no such encoding"),
        (b"a", "-encoding hex", "no such encoding"),
    ],
)
def test_what_cannot_be_read_is_named_by_every_command(content, flags, message):
    Path("text").write_bytes(content)
    assert message in refused(f"preprocess -train_src text -train_tgt text -save_data d {flags}")
    assert message in refused(
        f"build_vocab -data '{{c: {{path_src: text, path_tgt: text}}}}' -src_vocab v -share_vocab {flags}"
    )
    assert message in refused(f"translate -model {random_checkpoint()} -src text {flags}")


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "gb18030"])
def test_other_encodings(clean, encoding, capsys):
    for name, lines in {"src": SOURCES, "tgt": TARGETS, "vectors": ["café 1 2"]}.items():
        Path(name).write_bytes("\r\n".join(lines).encode(encoding))
    flag = f"-encoding {encoding}"
    assert prepared(f"-train_src src -train_tgt tgt -subword char {flag}") == PAIRS
    assert trained_on({"path_src": "src", "path_tgt": "tgt"}, flag) == trained_on(clean)
    decoding = "-model model -with_score -max_length 3"
    assert translate(f"{decoding} -src src {flag}") == translate(f"{decoding} -src clean.src")
    run(f"score clean.tgt -ref tgt -metrics chrF {flag}")
    assert "chrF = 100.00" in capsys.readouterr().out
    assert "has 1 of" in run(
        f"train -config c.yaml {TINY} -src_embeddings vectors -embeddings_encoding {encoding}"
    )


def write_table(path, rows):
    write_lines(path, ("\t".join(row) for row in rows))


def test_tab_separated_pairs(clean, capsys):
    write_table("pairs.txt", [PAIRS[0], (), (*PAIRS[1], "", ""), ("no target", ""), PAIRS[2]])
    assert prepared("-train_src pairs.txt -valid_src pairs.txt -subword char") == PAIRS
    write_table("pairs.tsv", PAIRS)
    assert trained_on({"path_src": "pairs.tsv"}) == trained_on(clean)
    Path("pairs.tsv.gz").write_bytes(gzip.compress(Path("pairs.tsv").read_bytes()))
    assert prepared("-train_src pairs.tsv.gz -train_tgt pairs.tsv.gz") == PAIRS
    write_lines("one column.tsv", SOURCES)
    decoding = "-model model -with_score -max_length 3"
    for source in ("pairs.tsv", "'one column.tsv'"):
        assert translate(f"{decoding} -src {source}") == translate(f"{decoding} -src clean.src")
    logs = (
        run(f"translate {decoding} {files}")
        for files in ("-src pairs.tsv -tgt pairs.tsv", "-src clean.src -tgt clean.tgt")
    )
    assert len({re.search("GOLD.*", log)[0] for log in logs}) == 1
    run("score clean.tgt -ref pairs.tsv -metrics chrF")
    assert "chrF = 100.00" in capsys.readouterr().out


def test_tatoebas_columns_and_a_spreadsheets_export():
    write_table("tatoeba.tsv", [("1", src, "2", tgt) for src, tgt in PAIRS])
    assert "tatoeba.tsv:1: there are 4 columns, and not 2. Choose" in refused(
        "preprocess -train_src tatoeba.tsv -save_data d"
    )
    assert prepared("-train_src tatoeba.tsv -tsv_columns 4 2") == [pair[::-1] for pair in PAIRS]
    with open("sheet.txt", "w", encoding="utf-16", newline="") as sheet:
        csv.writer(sheet, "excel-tab").writerows([("English", "German"), *PAIRS])
    flags = "-train_src sheet.txt -encoding utf-16 -tsv_header"
    assert "sheet.txt:3: the quotes look like" in refused(f"preprocess {flags} -save_data e")
    assert prepared(f"{flags} -tsv_quoted") == PAIRS
    assert prepared(f"{flags} -tsv_quoted false")[1][0] == '"""Go,"" he said"'


@pytest.mark.parametrize(
    ("rows", "flags", "message"),
    [
        ([("a", "b"), ("c,d",)], "", "t:2: there is no tab"),
        ([("a", "b"), ("c", "d", "e")], "", "t:2: there are 3 columns, and not 2"),
        ([("1", "a", "b"), ("2", "c", "d", "e")], "-tsv_columns 2 3", "t:2: there are 4 columns, and not 3"),
        ([("a", "b")], "-tsv_columns 1 3", "t:1: there are only 2 columns"),
        ([('"a', 'b"')], "-tsv_quoted", "t:1: a quoted field does not end"),
        ([(), ('"a"', '"b"')], "", "t:2: the quotes look like"),
        ([("a", "b")], "-tsv_columns 1", "takes two numbers"),
    ],
)
def test_rows_that_would_shift_are_refused(rows, flags, message):
    write_table("t", rows)
    assert message in refused(f"preprocess -train_src t -save_data d {flags}")


def test_table_options_without_a_table_are_reported(clean):
    log = run("preprocess -train_src clean.src -train_tgt clean.tgt -save_data d -tsv_header")
    assert "no effect: -tsv_header" in log


@pytest.mark.parametrize("form", ["NFC", "NFD"])
@pytest.mark.parametrize("splits", [False, True])
def test_composed_and_decomposed_accents_translate_alike(form, splits):
    words = unicodedata.normalize(form, "café été 한국").split()
    letters = [f"{letter}{mark}" for letter in sorted({*"".join(words)}) for mark in ("", "@@")]
    steps = (BytePairs("#version: 0.2\nx y\n"),) if splits else ()
    side = Side(Tokenizer(steps=steps), Vocab(letters if splits else words))
    translator = Translator.load(random_checkpoint(lexicon=Lexicon(side, side)), max_length=4)
    lines = [unicodedata.normalize(typed, "été café 한국") for typed in ("NFC", "NFD")]
    composed, decomposed = (translator.translate([line])[0] for line in lines)
    assert composed == decomposed
    assert set(composed.source_tokens) <= set(side.vocab.words)


def test_a_word_is_found_in_its_other_form():
    vocab = Vocab(["é", "a\u0308", "\u212b"])
    assert vocab.encode(["e\u0301", "ä", "Å", "e"]) == [4, 5, 6, 0]


def test_paths_may_hold_spaces_brackets_and_any_script():
    Path(at := "мои данные [1] 数据").mkdir()
    write_reversal(f"{at}/t r", 9)
    files = f"-train_src '{at}/t r.src' -train_tgt '{at}/t r.tgt'"
    run(f"preprocess {files} -subword char -save_data '{at}/d é'")
    train = f"train -data '{at}/d é' {TINY} -save_model '{at}/模 型' -train_from auto -log_file '{at}/l g'"
    run(train)
    assert "already finished" in run(train)
    run(f"translate -model '{at}/模 型' -src '{at}/t r.src' -output '{at}/вы ход' -max_length 2")
    assert len(read_lines(f"{at}/вы ход")) == 9


def test_target_features_are_refused_in_a_data_block_too():
    write_table("t.tsv", [("a b", "a￨X b￨Y")])
    command = "build_vocab -data '{c: {path_src: t.tsv}}' -src_vocab v -share_vocab"
    assert "target features are not supported" in refused(command)
    run(f"{command} -n_src_feats 0")
    assert "a￨X" in read_word_list("v")
