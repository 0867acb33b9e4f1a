"""Tables and translation memories as training data."""

import csv
import gzip
import json
from pathlib import Path
from xml.sax.saxutils import escape

import pyarrow
import pyarrow.parquet
import pytest
import torch

from onmtlite.checkpoint.format import Checkpoint
from onmtlite.data.aligned import TextOptions
from onmtlite.data.prepared import open_prepared
from onmtlite.errors import UserError
from tests.helpers import refused, run, write_lines

PAIRS = [
    ("café, noir", "Kaffee; schwarz"),
    ('"Go" & <see>', "„Geh“"),
    ("one\ntwo", "eins\nzwei"),
    ("3", "drei"),
]
TINY = "-rnn_size 8 -word_vec_size 8 -train_steps 2 -seed 1 -num_workers 0"


def write_csv(path, rows, encoding="utf-8", **dialect):
    with open(path, "w", newline="", encoding=encoding) as file:
        csv.writer(file, **dialect).writerows(rows)


def write_tmx(path, units, srclang="en-US", doctype=""):
    body = "".join(
        "<tu>"
        + "".join(f'<tuv xml:lang="{name}"><seg>{escape(text)}</seg></tuv>' for name, text in unit.items())
        + "</tu>\n"
        for unit in units
    )
    Path(path).write_text(f'{doctype}<tmx><header srclang="{srclang}"/><body>\n{body}</body></tmx>', "utf-8")


def write_pairs(suffix):
    path, quoted = Path(f"pairs.{suffix}"), lambda text: json.dumps(text, ensure_ascii=False)
    units = [f"<source>{escape(src)}</source><target>{escape(tgt)}</target>" for src, tgt in PAIRS]
    if suffix == "csv":
        write_csv(path, [("id", "Source", "Target"), *((n, *pair) for n, pair in enumerate(PAIRS))])
    elif suffix == "jsonl":
        write_lines(path, (json.dumps({"tgt": tgt, "src": src}) for src, tgt in PAIRS))
    elif suffix == "parquet":
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist([{"src": s, "tgt": t} for s, t in PAIRS]), path)
    elif suffix == "tmx":
        write_tmx(path, [{"de": tgt, "en-US": src} for src, tgt in PAIRS])
    elif suffix == "po":
        write_lines(path, (f"msgid {quoted(src)}\nmsgstr {quoted(tgt)}\n" for src, tgt in PAIRS))
    elif suffix == "xlf":
        body = "".join(f"<trans-unit>{unit}</trans-unit>" for unit in units)
        write_lines(path, [f'<xliff version="1.2"><file><body>{body}</body></file></xliff>'])
    else:
        body = "".join(f"<unit><segment>{unit}</segment></unit>" for unit in units)
        write_lines(path, [f'<xliff version="2.0"><file>{body}</file></xliff>'])
    return str(path)


def read(path, **options):
    return [pair for _, pair in TextOptions(**options).pair(path, None)[0].records.pairs()]


def weights(flags):
    run(f"train {flags} {TINY} -save_model {(name := str(abs(hash(flags))))}")
    return Checkpoint.open(f"{name}_step_2.pt").tensors("model.")


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet", "tmx", "po", "xlf", "xliff"])
def test_each_format_gives_the_pairs_of_plain_files(suffix):
    path = write_pairs(suffix)
    assert read(path) == PAIRS
    run(f"preprocess -train_src {path} -valid_src {path} -save_data d")
    data = open_prepared("d")
    for split in (data.train, data.valid):
        assert [split.text("src", n) for n in range(4)] == [" ".join(src.split()) for src, _ in PAIRS]
    if suffix != "parquet":
        Path(f"{path}.gz").write_bytes(gzip.compress(Path(path).read_bytes()))
        assert read(f"{path}.gz") == PAIRS


def test_records_train_the_model_that_plain_files_do():
    for side, name in enumerate(["a.src", "a.tgt"]):
        write_lines(name, (pair[side].replace("\n", " ") for pair in PAIRS))
    write_csv("t.csv", [("note", "de", "en"), *(("", tgt, src) for src, tgt in PAIRS)])
    for plain, named in {
        "-train_src a.src -train_tgt a.tgt": "-train_src t.csv -src_column en",
        "-data '{c: {path_src: a.src, path_tgt: a.tgt}}'": "-data '{c: {path_src: t.csv, src_column: en}}'",
    }.items():
        torch.testing.assert_close(weights(named), weights(plain), rtol=0, atol=0)


@pytest.mark.parametrize(
    "saving",
    [
        {"delimiter": ";", "encoding": "utf-8-sig"},
        {"quoting": csv.QUOTE_ALL, "lineterminator": "\n"},
        {"delimiter": "|"},
    ],
)
def test_a_spreadsheets_csv_gives_the_same_pairs(saving):
    write_csv("t.CSV", [(), ("en", "de-DE", ""), *((*pair, "") for pair in PAIRS), ("", "", "")], **saving)
    assert read("t.CSV") == PAIRS


def test_unclear_columns_are_listed():
    write_csv("t.csv", [("English", "German", "French"), ("a", "b", "c")])
    problem = refused("preprocess -train_src t.csv -save_data d")
    assert "t.csv has the columns English, German, French. Choose with -src_column and -tgt_column" in problem
    assert "has no column Dutch for -tgt_column" in refused(
        "preprocess -train_src t.csv -save_data d -tgt_column Dutch"
    )
    assert read("t.csv", src_column="french", tgt_column="English") == [("c", "a")]
    assert read("t.csv", tsv_columns=[2, 1]) == [("German", "English"), ("b", "a")]
    write_lines("hf.jsonl", ['{"id": 1, "translation": {"de": "b", "en": "a"}}'])
    with pytest.raises(UserError, match=r"id, translation\.de, translation\.en"):
        read("hf.jsonl")
    assert read("hf.jsonl", src_column="en") == [("a", "b")]
    write_lines("tabs.csv", ["source\ttarget", "a\tb"])
    assert read("tabs.csv") == [("a", "b")]
    write_lines("t.tsv", ["n\ten\tde", '1\t"a\tb'])
    assert read("t.tsv", src_column="en", tgt_column="de") == [('"a', "b")]


def test_a_memorys_languages_are_chosen_by_name():
    write_tmx("m.tmx", [{"en-US": "a", "de-DE": "b"}, {"EN-us": "c", "fr": "d", "de-AT": "e"}])
    command = "preprocess -train_src m.tmx -save_data d -overwrite"
    assert "has the languages en-US, de-DE, fr, de-AT. Choose with -tgt_column" in refused(command)
    assert "de could be de-DE or de-AT" in refused(f"{command} -tgt_column de")
    log = run(f"{command} -src_lang fr -tgt_lang en")
    assert "dropped 1 with no translation" in log
    assert "no effect" not in log
    assert (data := open_prepared("d").train).text("src", 0) + data.text("tgt", 0) == "dc"
    assert data.place(0) == "m.tmx:3"


@pytest.mark.parametrize("data", ["-train_src m.po", "-data '{train: {path_src: m.po}}'"])
def test_fuzzy_and_untranslated_entries_are_counted_and_left_out(data):
    entries = ['msgid "a"\nmsgstr "b"', '#, fuzzy\nmsgid "c"\nmsgstr "d"', 'msgid "e"\nmsgstr ""']
    Path("m.po").write_text("\n\n".join([*entries, 'msgid "f"\nmsgstr ""']))
    log = run(f"train {data} {TINY}")
    assert "train: dropped 2 with no translation" in log
    assert "train: dropped 1 with a fuzzy translation" in log
    assert Checkpoint.open("model_step_2.pt").lexicon.tgt.vocab.words == ["b"]


@pytest.mark.parametrize(
    ("name", "content", "problem"),
    [
        ("t.csv", 'src,tgt\n"a\nb",c\nd,"e\n', "t.csv:4: not valid CSV"),
        ("t.csv", "src,tgt\na,b\nc,d,e\n", "t.csv:3: there are 3 columns, but the first row has 2"),
        ("t.csv", "Title\nsrc,tgt\n", "Remove any title above"),
        ("t.tsv", "path\tsentence\na.wav\tb\tc\n", "t.tsv:2: there are 3 columns, but the first row has 2"),
        ("t.json", '{"audio_filepath": "a.wav", "duration": 1}', "Choose with -tgt_column"),
        ("t.csv", "src,src\na,b\n", "t.csv:1: two columns are called src"),
        ("t.csv", "src,tgt\n", "t.csv holds no examples"),
        ("t.csv", "Hello,Hallo\nYes,Ja\n", "If its first row is an example, give -tsv_columns 1 2"),
        ("t.jsonl", '{"src": "a", "tgt": "b"}\n\n{"src": \n', "t.jsonl:3: not JSON"),
        ("t.jsonl", '{"src": "a", "tgt": ["b"]}', "t.jsonl:1: tgt holds list data"),
        ("t.jsonl", '{"src": "\\ud800", "tgt": "b"}', "t.jsonl:1: src holds a NUL character or half"),
        ("t.jsonl", "[" * 10**5, "t.jsonl:1: the JSON is nested too deeply"),
        ("t.json", '[{"src": "a", "tgt": "b"}]', "t.json:1: each line must be one object"),
        ("t.parquet", "src,tgt\n", "Cannot read t.parquet as Parquet"),
        ("t.tmx", "<tmx><body>\n<tu></body></tmx>", "t.tmx:2: not well-formed XML"),
        ("t.tmx", "<tmx><body>\n<tu><tuv/></tu></body></tmx>", "t.tmx:2: <tuv> needs an xml:lang"),
        ("t.tmx", '<!DOCTYPE tmx [<!ENTITY e "x">]><tmx><tu>&e;</tu></tmx>', "t.tmx:1: declares entities"),
    ],
    ids=lambda value: value[:30],
)
def test_a_malformed_file_gives_one_error_with_its_line(name, content, problem):
    Path(name).write_text(content)
    assert problem in refused(f"preprocess -train_src {name} -save_data d")
    assert not Path("d.shards").exists()


def test_files_that_are_only_named_like_tables_are_still_read_as_lines():
    write_lines("a.csv", ["x, y", "z"])
    write_lines("b.json", ["{ a", "b"])
    write_lines("tabs.csv", ["a\tb"])
    assert [list(side.lines()) for side in TextOptions().pair("a.csv", "b.json")] == [
        ["x, y", "z"],
        ["{ a", "b"],
    ]
    assert [list(side.lines()) for side in TextOptions().pair("tabs.csv", None)] == [["a"], ["b"]]
    assert "no effect: -src_column" in run(
        f"preprocess -train_src {Path('tabs.csv').rename('t')} -save_data d -src_column a"
    )


def test_a_column_serves_as_references(capsys):
    write_lines("hyp", (tgt.replace("\n", " ") for _, tgt in PAIRS))
    run(f"score hyp -ref {write_pairs('jsonl')} -tgt_column tgt -metrics chrF")
    assert capsys.readouterr().out.startswith("chrF = 100.00")
