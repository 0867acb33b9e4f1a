import gzip
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import pytest
import yaml

from tests.helpers import ROOT, read_lines, run, write_reversal
from tests.media import write_media
from tools import prepare_multi30k, prepare_sigmorphon


@pytest.fixture
def published():
    Path("raw").mkdir()
    for _, name, lines in prepare_multi30k.SPLITS:
        for language in ("en", "de"):
            Path(f"raw/{name}.{language}.gz").write_bytes(
                gzip.compress(f"{name} {language}\n".encode() * lines)
            )
    return "raw"


def test_multi30k_from_a_folder_and_from_an_address(published):
    prepare_multi30k.prepare(published, Path("local"))
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=published)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        prepare_multi30k.prepare(f"http://127.0.0.1:{server.server_port}", Path("fetched"))
        server.shutdown()
    assert (
        read_lines("local/test2016.de") == read_lines("fetched/test2016.de") == ["test_2016_flickr de"] * 1000
    )


def test_an_incomplete_multi30k_is_refused(published):
    Path("raw/val.de.gz").write_bytes(gzip.compress(b"one line\n"))
    with pytest.raises(SystemExit, match=r"val\.de from raw has 1 lines"):
        prepare_multi30k.prepare(published, Path("out"))
    assert not Path("out").exists()


def test_the_tokenised_form_is_found_under_its_published_names(published):
    for _, name, lines in prepare_multi30k.SPLITS:
        for language in ("en", "de"):
            Path(f"raw/{name}.lc.norm.tok.{language}").write_text("a dog .\n" * lines)
    prepare_multi30k.prepare(published, Path("out"), "tok")
    assert read_lines("out/val.en") == ["a dog ."] * 1014


@pytest.mark.parametrize(
    ("decompose", "letters"), [(False, "\u00e9 t \u00e9"), (True, "e \u0301 t e \u0301")]
)
def test_sigmorphon_words_are_spelt_out_and_phones_left_alone(decompose, letters):
    for split in prepare_sigmorphon.SPLITS:
        Path(f"fre_{split}.tsv").write_text("\u00e9t\u00e9\t\u00e3 t e\na b\ta b\n", "utf-8")
    prepare_sigmorphon.prepare(".", "fre", Path("out"), decompose)
    assert read_lines("out/fre/dev.src") == [letters, "a \u2581 b"]
    assert read_lines("out/fre/dev.tgt") == ["\u00e3 t e", "a b"]


def test_a_sigmorphon_line_without_phones_is_refused():
    Path("fre_train.tsv").write_text("a\ta\nb\n")
    with pytest.raises(SystemExit, match=r"Line 2 of fre_train\.tsv"):
        prepare_sigmorphon.prepare(".", "fre", Path("out"), decompose=False)
    assert not Path("out").exists()


@pytest.mark.parametrize("config", sorted((ROOT / "configs").glob("*.yaml")), ids=lambda path: path.name)
def test_each_recipe_runs_and_all_its_options_take_effect(config):
    recipe = yaml.safe_load(config.read_text())
    train = recipe["train"]
    prefix = train["save_model"]
    assert recipe["translate"]["model"] in (prefix, f"{prefix}_step_{train.get('train_steps')}.pt")
    write_reversal("a", 20)
    media = ""
    if data_type := recipe["preprocess"].get("data_type"):
        write_media("a", data_type)
        media = "-src_dir ."
    files = "-train_src a.src -train_tgt a.tgt -valid_src a.src -valid_tgt a.tgt"
    log = run(f"preprocess -config {config} {files} {media}")
    log += run(f"train -config {config} -train_steps 1 -save_model m")
    log += run(f"translate -config {config} -model m_step_1.pt -src a.src -tgt a.tgt -max_length 20 {media}")
    assert ">> " in log
    assert "no effect" not in log
