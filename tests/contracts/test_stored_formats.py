"""Files that earlier releases wrote keep opening, and files that are not whole say so."""

import json
import os
import shutil
import stat
from dataclasses import replace
from pathlib import Path

import pytest
import torch

from onmtlite.io import container
from onmtlite.nlu import Interpreter, train
from tests.helpers import ROOT, read_lines, refused, run

STORED, STORED_PRETRAINED, STORED_NLU = (
    sorted(file.parent for file in (ROOT / "tests" / "fixtures").glob(f"format_*/{name}.pt"))
    for name in ("rnn", "pretrained", "nlu")
)
TRANSLATE = "translate -src /dev/null -model"


def assert_translates_as_it_did(folder, model):
    run(f"translate -model {folder}/{model}.pt -src {folder}/test.src -with_score -max_length 20")
    for line, expected in zip(read_lines("pred.txt"), read_lines(folder / f"{model}.expected"), strict=True):
        (text, score), (expected_text, expected_score) = line.split("\t"), expected.split("\t")
        assert (text, float(score)) == (expected_text, pytest.approx(float(expected_score), abs=2e-4))


@pytest.mark.parametrize("folder", STORED_PRETRAINED, ids=lambda folder: folder.name)
def test_a_stored_fine_tuned_model_translates_as_it_did(folder):
    assert_translates_as_it_did(folder, "pretrained")


@pytest.mark.parametrize("folder", STORED, ids=lambda folder: folder.name)
@pytest.mark.parametrize("model", ["transformer", "rnn"])
def test_stored_checkpoints_translate_as_they_did_and_resume_on_stored_data(folder, model):
    assert_translates_as_it_did(folder, model)
    log = run(f"train -data {folder}/data -train_from {folder}/{model}.pt -train_steps 301")
    assert "Step 301/" in log
    assert "afresh" not in log


@pytest.mark.parametrize("folder", STORED_NLU, ids=lambda folder: folder.name)
def test_stored_nlu_models_parse_as_they_did_and_can_be_fine_tuned(folder):
    interpreter = Interpreter.load(folder / "nlu.pt")
    for line in read_lines(folder / "nlu.expected"):
        expected = json.loads(line, parse_float=lambda number: pytest.approx(float(number), abs=1e-4))
        assert interpreter.parse(expected["text"]) == expected
    Path("more.md").write_text("## intent:thanks\n- thank you\n- many thanks\n")
    _, tuned, _ = train(folder / "nlu.yml", "more.md", model_to_finetune=folder / "nlu.pt")
    assert [tuned.parse(text)["intent"]["name"] for text in ("thank you", "hello")] == ["thanks", "greet"]


def test_a_checkpoint_that_is_cut_short(half_trained):
    Path("cut.pt").write_bytes(half_trained.read_bytes()[:-100])
    assert "cut.pt is cut short" in refused(f"{TRANSLATE} cut.pt")


def test_a_checkpoint_from_a_newer_release(half_trained):
    container.write("new.pt", container.read_header(half_trained) | {"version": 99}, {})
    assert "upgrade onmtlite" in refused(f"{TRANSLATE} new.pt")


def test_a_checkpoint_with_a_weight_missing(half_trained):
    arrays = container.read_arrays(half_trained, "")
    del arrays["model.decoder.norm.bias"]
    container.write("odd.pt", container.read_header(half_trained), arrays)
    assert "decoder.norm.bias" in refused(f"{TRANSLATE} odd.pt")


def test_a_vocabulary_is_not_a_checkpoint(toy):
    assert "is a vocabulary file" in refused(f"{TRANSLATE} {toy}/data.vocab.pt")


def test_a_pickle_is_never_run():
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, ("ran",)

    torch.save(MakesAFolder(), "old.pt")
    assert "torch.save" in refused(f"{TRANSLATE} old.pt")
    assert not Path("ran").exists()


def test_damaged_and_newer_prepared_data(toy):
    shutil.copytree(toy / "data.shards", "data.shards")
    shutil.copy(toy / "data.vocab.pt", ".")
    os.truncate("data.shards/train.0.tgt.ids", 40)
    assert "train.0.tgt.ids is missing or cut short" in refused("train -data data")
    manifest = Path("data.shards/manifest.json")
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"version": 99}))
    assert "upgrade onmtlite" in refused("train -data data")


def test_a_failed_write_leaves_the_earlier_file_whole(monkeypatch):
    def fill_the_disk(arrays, path, header):
        Path(path).write_bytes(b"half")
        raise OSError("No space left on device")

    container.write("m.pt", {"step": 1}, {})
    with pytest.raises(container.UserError, match="No space left"):
        container.write("m.pt", {"step": 2}, {}, replace(container.NUMPY, save_file=fill_the_disk))
    assert container.read_header("m.pt") == {"step": 1}
    assert os.listdir() == ["m.pt"]


def test_written_files_honour_the_umask():
    before = os.umask(0o027)
    try:
        container.write("m.pt", {}, {})
    finally:
        os.umask(before)
    assert stat.S_IMODE(os.stat("m.pt").st_mode) == 0o640


def test_an_array_is_stored_by_its_values_whatever_its_strides():
    array = torch.arange(6).view(2, 3).numpy().T
    container.write("m.pt", {}, {"a": array})
    assert container.read_arrays("m.pt", "")["a"].tolist() == array.tolist()
