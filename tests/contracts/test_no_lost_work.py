"""Outputs are whole or absent, inputs are never written over, and damage is seen."""

import io
import os
import shutil
import tarfile
import zipfile
from pathlib import Path
from threading import Thread

import numpy as np
import pytest
import torch

from onmtlite.checkpoint.format import TORCH
from onmtlite.errors import UserError
from onmtlite.io import container, files, storage
from tests.helpers import call, read_lines, refused, run, write_lines


@pytest.mark.parametrize("error", [KeyboardInterrupt, OSError(28, "No space left on device")])
def test_an_interrupted_output_leaves_the_old_file_and_the_partial_result(error, caplog):
    write_lines("pred.txt", ["old"])
    for partial in ("pred.partial.txt", "pred.partial2.txt"):
        with pytest.raises((KeyboardInterrupt, UserError)) as raised, files.open_output("pred.txt") as output:
            output.write(f"{partial}\n".encode())
            assert read_lines("pred.txt") == ["old"]  # which is what a kill would leave
            raise error
        assert (read_lines("pred.txt"), read_lines(partial)) == (["old"], [partial])
        assert partial in caplog.text
    assert (
        error is KeyboardInterrupt or str(raised.value) == "Cannot write pred.txt: No space left on device."
    )


def test_a_finished_output_keeps_its_link_and_its_mode():
    Path("real").touch(0o600)
    Path("link").symlink_to("real")
    with files.open_output("link") as output:
        output.write(b"new\n")
    assert (read_lines("real"), Path("real").stat().st_mode & 0o777) == (["new"], 0o600)
    assert sorted(os.listdir()) == ["link", "real"]
    assert Path("link").is_symlink()


def test_a_pipe_gets_each_line_at_once():
    os.mkfifo("pipe")
    seen = []
    reader = Thread(target=lambda: seen.append(next(files.read_lines("pipe"))))
    reader.start()
    with files.open_output("pipe") as output:
        output.write(b"first\n")
        output.flush()
        reader.join()
    assert seen == ["first"]


@pytest.mark.parametrize(
    ("command", "victim"),
    [
        ("nlu parse -m m.pt --output m.pt", "m.pt"),
        ("nlu parse -m models --output models/m.pt", "models/m.pt"),
        ("nlu train --log_file data/nlu.yml", "data/nlu.yml"),
        ("translate -config c.yaml -output ./c.yaml", "c.yaml"),
        ("translate -config c.yaml -save_config c.yaml", "c.yaml"),
        ("translate -model m.pt -src text -save_config text", "text"),
        ("translate -model m.pt -src text -log_file text", "text"),
        ("translate -model run:best -src text -log_file run_step_5.pt", "run_step_5.pt"),
        ("translate -model m.pt -src x -src_feats '{pos: text}' -output text", "text"),
        ("train -data '{c: {path_src: text}}' -log_file text", "text"),
        ("train -data d -log_file d.shards/manifest.json", "d.shards/manifest.json"),
        ("train -data d -save_model run -resume -log_file run_step_5.pt", "run_step_5.pt"),
        ("build_vocab -data '{c: {path_src: text}}' -src_vocab text -overwrite", "text"),
        (
            "train -data '{c: {path_src: samples/c.src, path_tgt: samples/c.src}}' -n_sample 1",
            "samples/c.src",
        ),
        ("average_models -models m.pt run_step_5.pt -output m.pt", "m.pt"),
        ("score text -ref other -log_file text", "text"),
    ],
)
def test_no_path_written_is_a_path_read(command, victim):
    Path(victim).parent.mkdir(exist_ok=True)
    write_lines(victim, ["seed: 1"])
    assert "would overwrite" in refused(command)
    assert read_lines(victim) == ["seed: 1"]


def test_two_outputs_cannot_share_a_file():
    assert "both name" in refused("translate -model m -src text -output out -log_file ./out")


def test_any_flipped_bit_is_called_damage():
    container.write("file", {"words": ["a", "b"]}, {"x": np.arange(3, dtype=np.float32), "y": np.ones(1)})
    whole = Path("file").read_bytes()
    for place in range(len(whole)):
        Path("file").write_bytes(whole[:place] + bytes([whole[place] ^ 1 << place % 7]) + whole[place + 1 :])
        with pytest.raises(UserError, match="damaged"):
            container.read_header("file"), container.read_arrays("file", "")


def test_translate_names_damaged_weights(half_trained):
    content = bytearray(half_trained.read_bytes())
    weight = container.read_arrays(half_trained, "model.")["src_embeddings.words.weight"]
    content[content.index(weight.tobytes())] ^= 1
    Path("m.pt").write_bytes(content)
    assert "m.pt is damaged" in refused("translate -model m.pt -src /dev/null")


def test_tensors_of_any_type_read_back():
    tensors = {"a": torch.randn(2, 3).bfloat16().T, "b": torch.tensor(1.5), "c": torch.zeros(0, 2)}
    container.write("file", {}, tensors, TORCH)
    torch.testing.assert_close(container.read_arrays("file", "", TORCH), tensors, rtol=0, atol=0)


def test_secrets_are_cut_from_values_of_any_shape():
    block = """{c: {path_src: "https://me:p@w@h/a?sig=x", path_tgt: 'https://h/b?sig=y'}}"""
    clean = """{c: {path_src: "https://h/a", path_tgt: 'https://h/b'}}"""
    assert storage.redacted({"data": block, "n": [1, ("s3://b/k?x",)]}) == {
        "data": clean,
        "n": [1, ["s3://b/k"]],
    }


@pytest.mark.parametrize("content", [b"a\rb\rc\n", b"a\rb\r\n\n", b"a\rb"])
def test_lines_that_end_in_cr_alone_are_refused_whatever_ends_the_file(content):
    Path("text").write_bytes(content)
    with pytest.raises(UserError, match="text:1: lines end in CR alone"):
        list(files.read_lines("text"))


def test_a_stray_cr_ends_no_line():
    Path("text").write_bytes(b"a\rb\nc\n")
    assert list(files.read_lines("text")) == ["a\rb", "c"]


def test_zstandard_files_are_written_and_read():
    with files.open_output("text.zst") as output:
        output.write(b"a\nb\n")
    assert list(files.read_lines("text.zst")) == ["a", "b"]
    shutil.copy("text.zst", "renamed")
    assert "renamed is compressed; unpack it, or end its name in .zst" in refused(
        "score renamed -ref renamed"
    )
    os.truncate("text.zst", 10)
    assert "Cannot read text.zst" in refused("score text.zst -ref text.zst")


def test_archives_are_called_archives():
    with zipfile.ZipFile("c.zip", "w") as archive:
        archive.writestr("a", "text\n")
    with tarfile.open("c.tar.gz", "w:gz") as archive:
        archive.addfile(tarfile.TarInfo("a"), io.BytesIO())
    for name, kind in (("c.zip", "zip"), ("c.tar.gz", "tar")):
        assert f"{name} is a {kind} archive" in refused(
            f"preprocess -train_src {name} -train_tgt {name} -save_data d"
        )


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="this system has no /dev/full")
def test_a_log_on_a_full_disk_costs_one_warning(toy):
    log = run(
        f"preprocess -train_src {toy}/test.src -train_tgt {toy}/test.tgt -save_data d -log_file /dev/full"
    )
    assert log.count("No space left on device") == 1
    assert "Traceback" not in log


def test_unknown_keys_can_be_made_warnings(monkeypatch):
    write_lines(
        "c.yaml", ["num_worker: 2", "theirs: {a: {b: 1}}", "data:", "  c: {path_src: s, colour: red}"]
    )
    command = "train -config c.yaml -save_config saved.yaml"
    assert "ONMTLITE_UNKNOWN_KEYS=warn" in refused(command)
    assert run(f"{command} -unknown_keys warn").count("It is ignored.") == 3
    assert "colour" not in Path("saved.yaml").read_text()
    monkeypatch.setenv("ONMTLITE_UNKNOWN_KEYS", "warn")
    assert "c.yaml:1: train has no option num_worker. Did you mean num_workers? It is ignored." in run(
        command
    )
    assert call(f"{command} -num_worker 2")[0] == 1  # a flag is the user's own to correct


def test_a_saved_config_says_where_each_value_came_from():
    write_lines("c.yaml", ["seed: 1", "dropout: 0.2"])
    run("train -config c.yaml -preset tiny -seed 2 -save_config saved.yaml")
    _, flags, file, preset = Path("saved.yaml").read_text().split("\n\n")
    assert sorted(flags.splitlines()) == ["# From flags:", "preset: tiny", "seed: 2"]
    assert file.splitlines() == ["# From c.yaml:", "dropout: 0.2"]
    assert preset.startswith("# From -preset tiny:\n")
    assert "# optim: muon\n" in preset
    assert "# dropout:" not in preset
