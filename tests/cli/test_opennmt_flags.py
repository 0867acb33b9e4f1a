"""Every flag of three releases of OpenNMT-py, as their own parsers list them."""

import json
import runpy
import tomllib
from functools import cache
from importlib.metadata import EntryPoint
from pathlib import Path

import pytest
import torch
import yaml

from onmtlite.cli.command import Command, schema_of
from onmtlite.errors import UserError
from onmtlite.vocab import SpecialIds
from tests.helpers import ROOT, batch_of, decode, read_lines, refused, run, tiny_model, write_lines

RELEASES = json.loads((ROOT / "tests/fixtures/opennmt/flags.json").read_text("utf-8"))
CASES = [(release, command) for release, commands in RELEASES.items() for command in commands]


@pytest.fixture(autouse=True)
def _schemas_are_built_once(monkeypatch):
    monkeypatch.setattr("onmtlite.cli.command.schema_of", cache(schema_of))
    monkeypatch.setattr("onmtlite.api.arguments.load_plugins", lambda names: False)


def problem(command, *words):
    try:
        Command(command, words).resolve()
    except UserError as error:
        return str(error)
    return ""


@pytest.mark.parametrize(("release", "command"), CASES)
def test_every_spelling_and_choice_works_or_is_noted_or_refused_with_a_reason(release, command):
    flags = {name: flag for name, flag in RELEASES[release][command].items() if name != "config"}
    assert len(flags) > 30
    for flag in flags.values():
        for spelling in flag["flags"]:
            assert "has no option" not in problem(command, spelling, "1"), spelling
        for choice in flag["choices"] or ():
            message = problem(command, flag["flags"][0], str(choice))
            assert not message or "not supported; " in message, message


@pytest.mark.parametrize(("release", "command"), CASES)
def test_a_file_that_spells_out_every_default_is_accepted(release, command):
    defaults = {name: flag["default"] for name, flag in RELEASES[release][command].items()}
    Path("all.yaml").write_text(yaml.safe_dump(defaults))
    assert problem(command, "-config", "all.yaml") == ""


@pytest.mark.parametrize(
    "name", ["preprocess", "build_vocab", "train", "translate", "average_models", "release_model"]
)
def test_opennmts_programs_are_installed(name, monkeypatch, capsys):
    scripts = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["scripts"]
    monkeypatch.setattr("sys.argv", [f"onmt_{name}", "-h"])
    assert EntryPoint(name, scripts[f"onmt_{name}"], "console_scripts").load()() == 0
    assert capsys.readouterr().out.startswith(f"usage: onmtlite {name} ")


def test_the_page_of_flags_is_up_to_date(capsys):
    runpy.run_path(str(ROOT / "tools/flag_status.py"), run_name="__main__")
    assert capsys.readouterr().out == (ROOT / "docs/opennmt-flags.md").read_text("utf-8"), (
        "run make reference"
    )


def test_release_model_writes_ctranslate2s_folder_too(half_trained):
    run(f"release_model --model {half_trained} --output folder --format ctranslate2 -q int8")
    run(f"export -model {half_trained} -output exported -quantization int8")
    assert Path("folder/model.bin").read_bytes() == Path("exported/model.bin").read_bytes()
    assert "name another file" in refused(f"release_model -m {half_trained} -o {half_trained}")


def test_align_debug_marks_the_links_that_report_align_writes(toy, half_trained):
    write_lines("one.src", ["a b c d"])
    log = run(f"translate -model {half_trained} -src one.src -align_debug -report_align")
    rows = [line.split()[1:] for line in log.splitlines() if "*" in line]
    starred = {f"{i}-{j}" for j, row in enumerate(rows) for i, cell in enumerate(row) if cell[0] == "*"}
    assert starred == set(read_lines("pred.txt")[0].partition("|||")[2].split()) != set()


@pytest.mark.parametrize("input_feed", [True, False])
def test_truncation_keeps_the_loss_and_cuts_the_gradient_between_spans(input_feed):
    batch = batch_of([([4, 5, 6], [4, 5, 6, 7, 8])])
    whole, cut = (tiny_model(input_feed=input_feed, truncated_decoder=n) for n in (0, 3))
    torch.testing.assert_close(cut(batch).total, whole(batch).total)
    for model, reached in ((whole, [SpecialIds().start, 4, 5, 6, 7]), (cut, [6, 7])):
        decode(model, batch).hidden[4].sum().backward()
        assert model.tgt_embeddings.words.weight.grad.any(dim=1).nonzero().flatten().tolist() == reached
        assert all(layer.cell.weight_hh_l0.grad.any() for layer in model.decoder.layers)
