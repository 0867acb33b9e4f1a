"""The commands as real processes, away from the checkout."""

import os
import pty
import re
import subprocess
import sys
import termios
from contextlib import suppress
from pathlib import Path

from onmtlite.api.arguments import COMMANDS
from onmtlite.cli.demo import SHOWN_WORDS
from tests.helpers import ROOT, read_lines, write_reversal
from tests.processes import Script

ENVIRONMENT = {**os.environ, "PYTHONPATH": str(ROOT), "OMP_NUM_THREADS": "1"}


def program(line):
    script, *arguments = line.split()
    return [sys.executable, script if script == "-m" else ROOT / script, *arguments]


def call(line, **options):
    result = subprocess.run(program(line), env=ENVIRONMENT, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stderr
    return result


def test_the_classic_commands_with_every_default():
    for name in "avt":
        write_reversal(name, 6)
    files = "-train_src a.src -train_tgt a.tgt -valid_src v.src -valid_tgt v.tgt"
    call(f"preprocess.py {files} -save_data data/demo")
    call("train.py -world_size 1 -data data/demo -train_steps 2 -save_model demo-model")
    flags = "-src t.src -tgt t.tgt -output pred.txt -report_bleu -report_rouge -max_length 5"
    log = call(f"translate.py -model demo-model_step_2.pt {flags}").stderr
    assert len(read_lines("pred.txt")) == 6
    assert re.findall(r">> (\S+) =", log) == ["BLEU", "chrF", "ROUGE-1", "ROUGE-2", "ROUGE-L"]


def test_standard_input_is_answered_line_by_line_and_output_holds_nothing_else(half_trained):
    command = program(f"translate.py -model {half_trained} -src - -output - -batch_size 1 -verbose")
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen(command, env=ENVIRONMENT, text=True, **pipes) as process:
        print("a b", file=process.stdin, flush=True)
        answer = process.stdout.readline()
        rest, log = process.communicate("\n")
    assert answer.strip()
    assert f"PRED 1: {answer}" in log
    assert (rest, process.returncode) == ("\n", 0)


def test_a_terminal_gets_a_bar_and_the_log_file_gets_the_lines(toy):
    screen, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 120))
    command = program(f"train.py -data {toy}/data -rnn_size 8 -train_steps 4 -report_every 2 -log_file log")
    shown = b""
    with subprocess.Popen(command, env=ENVIRONMENT, stderr=terminal), suppress(OSError):
        os.close(terminal)
        while chunk := os.read(screen, 4096):
            shown += chunk
    os.close(screen)
    assert re.search(r"100%.*4/4.*ppl", shown.decode())
    assert "Step  2/" not in shown.decode()
    assert "Step  2/" in Path("log").read_text()


def test_the_onmtlite_command_lists_its_commands():
    shown = subprocess.check_output([sys.executable, "-m", "onmtlite", "-h"], env=ENVIRONMENT, text=True)
    assert re.findall(r"^  (\w+)", shown, re.MULTILINE) == [*COMMANDS, "nlu", "demo"]


def test_the_documented_plug_ins_learn_translate_and_are_needed_to_load(toy):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs/extending.md").read_text(), re.DOTALL)
    for name, block in zip(["summary", "recap", "sharp"], blocks[:3], strict=True):
        Path(f"{name}.py").write_text(block)
    flags = re.search(r"-plugins summary.*?(?=```)", (ROOT / "docs/extending.md").read_text(), re.DOTALL)[0]
    log = Script(f"train.py -data {toy}/data {flags.replace(chr(92), '')} -train_steps 100 -seed 1").finish()
    assert "no effect" not in log
    assert float(re.findall(r"ppl: +([^;]+);", log)[-1]) < 6  # a guess among the letters gets 9
    translate = f"translate.py -model model_step_100.pt -src {toy}/test.src -max_length 3"
    assert "-plugins" in Script(translate).finish(1)

    Path("summary-1.dist-info").mkdir()
    Path("summary-1.dist-info/METADATA").write_text("Name: summary\nVersion: 1\n")
    Path("summary-1.dist-info/entry_points.txt").write_text(
        "[onmtlite.plugins]\na = summary\nb = recap\nc = sharp\n"
    )
    subprocess.run(program(translate), env=ENVIRONMENT | {"PYTHONPATH": f"{ROOT}:{Path.cwd()}"}, check=True)
    assert len(read_lines("pred.txt")) == 40


def test_the_documented_transform_runs_in_workers_and_travels_in_the_checkpoint():
    block = re.findall(r"```python\n(.*?)```", (ROOT / "docs/extending.md").read_text(), re.DOTALL)[3]
    Path("zeros.py").write_text(block)
    Path("text").write_text("".join(f"a {number % 100}\n" for number in range(7000)))
    config = "data: {a: {path_src: text, path_tgt: text}}\nsrc_vocab: v\nshare_vocab: true\n"
    Path("c.yaml").write_text(f"{config}plugins: [zeros.py]\ntransforms: [zeros]\n")
    call("build_vocab.py -config c.yaml -n_sample -1 -num_threads 2")
    assert read_lines("v") == ["a\t14000", "00\t12600", "0\t1400"]
    Script("train.py -config c.yaml -hidden_size 8 -word_vec_size 8 -train_steps 1").finish()
    Path("new").write_text("a 17\n")
    assert "['a', '00']" in Script("translate.py -model model -src new -plugins zeros.py -verbose").finish()


def test_the_demo_learns_something_visible_even_when_cut_short():
    shown = call("-m onmtlite demo -train_steps 150 -batch_size 512").stdout
    assert float(re.search(r"Wholly right: .* \(([\d.]+)%\)", shown)[1]) > 10
    assert re.findall(r"^([a-z]+)  ", shown, re.MULTILINE) == list(SHOWN_WORDS)


def test_the_option_reference_is_current():
    assert call("tools/option_reference.py").stdout == (ROOT / "docs/options.md").read_text(), (
        "run make reference"
    )
