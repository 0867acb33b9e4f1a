import os
import shutil
from pathlib import Path

import pytest

import onmtlite
from onmtlite.api import distillation
from onmtlite.checkpoint.format import Checkpoint
from tests.helpers import read_lines, refused, run, write_lines
from tests.pretrained_models import ENGLISH, language_flags, tiny_folder


@pytest.fixture
def distill(toy, half_trained, monkeypatch):
    monkeypatch.setattr(distillation, "PART_LINES", 15)
    student = "-hidden_size 16 -enc_layers 1 -dec_layers 1 -train_steps 2 -seed 1 -save_model student"
    teacher = f"-teacher {half_trained} -teacher_options '{{beam_size: 1, max_length: 20}}'"
    return f"distill {teacher} -src {toy}/test.src {student}"


def test_the_student_learns_from_the_teachers_outputs_and_the_pairs(toy, half_trained, distill):
    pairs = (f"-{use}_{side} {toy}/valid.{side}" for use in ("train", "valid") for side in ("src", "tgt"))
    log = run(f"{distill} {' '.join(pairs)} -train_ids real -data_ids real teacher -data_weights 1 3")
    assert "no effect" not in log
    run(f"translate -model {half_trained} -src {toy}/test.src -beam_size 1 -max_length 20")
    (outputs,) = Path("student.distill").glob("corpus-*.tgt")
    assert read_lines(outputs) == read_lines("pred.txt")
    assert Checkpoint.open("student_step_2.pt").training["data_sizes"] == {"train": 80, "valid": 40}
    assert len(onmtlite.Translator.load("student", max_length=3).translate(["a b"])) == 1


def test_the_same_command_goes_on_after_an_interruption_and_repeats_no_work(distill, monkeypatch):
    translate, parts = onmtlite.Translator.translate, []

    def failing_once(self, lines):
        parts.append(len(lines))
        if len(parts) == 2:
            raise onmtlite.UserError("stop")
        return translate(self, lines)

    monkeypatch.setattr(onmtlite.Translator, "translate", failing_once)
    assert "test.src, from line 16 on: stop" in refused(distill)
    run(distill)
    assert "already finished" in run(distill)
    assert parts == [15, 15, 15, 10]


def test_more_text_needs_a_new_student_and_keeps_the_translations(toy, distill):
    run(distill)
    write_lines("more", ["a b"])
    assert "another text or teacher" in refused(more := f"{distill} -src {toy}/test.src more")
    for checkpoint in Path().glob("student_step_*"):
        checkpoint.unlink()
    assert "has translated" not in run(more)
    assert Checkpoint.open("student_step_2.pt").training["data_sizes"]["train"] > 35


def test_a_pretrained_teacher_gets_the_languages_and_is_known_by_its_files(distill):
    shutil.copytree(tiny_folder("nllb"), "teacher")
    write_lines("en", ENGLISH)
    options = "'{beam_size: 1, max_length: 3}'"
    command = f"{distill} -teacher teacher -teacher_options {options} -src en {language_flags('nllb')}"
    assert "no effect" not in run(command := f"{command} -train_src en -train_tgt en -preset tiny")
    assert "has translated" not in run(command)
    os.utime("teacher/model.safetensors", (1, 1))
    assert "another text or teacher" in refused(command)


def test_tables_serve_as_pairs_and_as_source_text(distill):
    write_lines("pairs.tsv", ["a b\tb a", "c d\td c"])
    run(f"{distill} -src pairs.tsv -train_src pairs.tsv -preset tiny")
    assert [read_lines(path) for path in Path("student.distill").glob("*.src")] == [["a b", "c d"]]
    assert Checkpoint.open("student_step_2.pt").training["data_sizes"]["train"] == 4


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("-valid_src missing -valid_tgt missing", "missing"),
        ("-early_stopping_criteria BLEU", "needs -valid_metrics"),
        ("-train_src text", "text:1: there is no tab"),
        ("-data text", "takes no -data"),
        ("-teacher_options '{bean_size: 2}'", "beam_size"),
    ],
)
def test_mistakes_are_found_before_the_teacher_starts(distill, flags, message):
    write_lines("text", ["a"])
    assert message in refused(f"{distill} {flags}")
    assert not list(Path().rglob("part-*"))
