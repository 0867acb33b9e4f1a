"""Past a limit comes a clear refusal, from a process that has little memory and time to give it."""

import json
import os
import resource
import struct
import subprocess
import sys
import zlib
from pathlib import Path

import numpy as np
import pytest
import soundfile

from onmtlite.data import subword
from onmtlite.errors import UserError
from onmtlite.io import container
from tests.helpers import ROOT, refused, run, write_lines

MEMORY, SECONDS = 1 << 30, 60  # of processor time; without the limits, these inputs need far more of one
LAUGHS = "a0: &a0 [ha, ha]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))
PREPROCESS = "preprocess -save_data d -train_tgt one -train_src"
REFUSALS = {
    f"{PREPROCESS} endless.gz": "endless.gz:1: the line is longer than 1048576 bytes",
    f"{PREPROCESS} picture -data_type img": "more than 25,000,000 pixels",
    f"{PREPROCESS} recording -data_type audio": "longer than 600 seconds",
    f"{PREPROCESS} one -src_vocab header.pt": "header too large",
    "preprocess -config deep.yaml": "nest",
    "preprocess -config laughs.yaml": "the aliases stand for more than 1000000 characters",
    "preprocess -config circle.yaml": "circle.yaml:1: *a names no earlier &a",
    "preprocess -config long.yaml": "more than 1048576 characters",
    "nlu validate --data nested.yaml": "nested.yaml:1: nested more than 50 levels",
    "nlu validate --data laughs.yaml": "the aliases stand for more than 1000000 characters",
    "nlu validate --data deep.json": "nested more than 50 levels",
    "nlu validate --data endless.gz": "endless.gz has more than",
}


def png_chunk(kind, content):
    return struct.pack(">I", len(content)) + kind + content + struct.pack(">I", zlib.crc32(kind + content))


def write_inputs():
    write_lines("one", ["a"])
    member = zlib.compress(b"a" * (1 << 24), wbits=31)
    Path("endless.gz").write_bytes(member * 256)  # 4 GB
    size = png_chunk(b"IHDR", struct.pack(">IIBBBBB", 60000, 60000, 8, 2, 0, 0, 0))
    Path("p.png").write_bytes(b"\x89PNG\r\n\x1a\n" + size + png_chunk(b"IDAT", b""))
    write_lines("picture", ["p.png"])
    soundfile.write("r.wav", np.zeros(100000), 1)  # 28 hours
    write_lines("recording", ["r.wav"])
    Path("header.pt").write_bytes(struct.pack("<Q", 1 << 40) + b"{")
    write_lines("deep.yaml", ["nlu: " + "[" * 200000])
    write_lines("nested.yaml", ["nlu: " + "[" * 60 + "]" * 60])
    write_lines("deep.json", ['{"rasa_nlu_data": ' + "[" * 200000])
    write_lines("laughs.yaml", [f"{LAUGHS}nlu: *a40"])
    write_lines("circle.yaml", ["data: &a {b: *a}"])
    write_lines("long.yaml", ["# a corpus, by mistake"] * 100000)


def cap():
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY, MEMORY))
    resource.setrlimit(resource.RLIMIT_CPU, (SECONDS, SECONDS))


def test_each_limit_refuses_under_a_cap_on_memory_and_time():
    write_inputs()
    code = f"from onmtlite.cli.main import main; print([main(each.split()) for each in {list(REFUSALS)}])"
    environment = os.environ | {"PYTHONPATH": str(ROOT), "OMP_NUM_THREADS": "1"}
    done = subprocess.run(
        [sys.executable, "-c", code], env=environment, preexec_fn=cap, capture_output=True, text=True
    )
    assert json.loads(done.stdout) == [1] * len(REFUSALS), done.stderr
    for message, expected in zip(done.stderr.split("CRITICAL")[1:], REFUSALS.values(), strict=True):
        assert expected in message


def test_a_header_that_could_not_be_read_is_not_written(monkeypatch):
    monkeypatch.setattr(container, "_ROOM_FOR_OURS", 100)
    with pytest.raises(UserError, match="smaller vocabulary"):
        container.write("m.pt", {"words": ["a"] * 30}, {})
    assert not list(Path().iterdir())


def test_too_large_a_bootstrap_is_refused():
    Path("text").write_text("a b\n" * 600)
    assert "lower -bootstrap_samples" in refused(
        "score text -ref text -baseline text -bootstrap_samples 100000"
    )


def test_subwords_are_learnt_from_a_bounded_sample(monkeypatch):
    monkeypatch.setattr(subword, "MOST_SAMPLED_CHARACTERS", 50)
    Path("text").write_text("abcde fghi\n" * 100)
    log = run("preprocess -train_src text -train_tgt text -save_data d -subword bpe -share_vocab")
    assert "from 5 lines" in log
