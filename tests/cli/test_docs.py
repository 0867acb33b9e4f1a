"""The README's and the tutorials' commands are run, with short training. Other pages' flags are read."""

import re
import shlex
from contextlib import ExitStack
from importlib import import_module
from pathlib import Path

import pytest
import soundfile

from onmtlite.cli.command import Command
from onmtlite.options.flags import read_flags
from tests.helpers import ROOT, made_up_sentences, read_lines, run, write_lines
from tests.media import picture, sound
from tests.pretrained_models import tiny_folder, tiny_whisper
from tests.servers import serving

TUTORIALS = [ROOT / "README.md", *sorted((ROOT / "docs/tutorials").glob("*.md"))]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").rglob("*.md"))]
OURS = re.compile(
    r"(?:^|'\|' |=1 )(?:onmtlite (?=\w)|onmt_|python (?=(?:preprocess|build_vocab|train|translate)\.py))(.*)"
)
TINY_MODELS = {
    "hf://google-t5/t5-small": lambda: tiny_folder("t5"),
    "hf://facebook/bart-base": lambda: tiny_folder("bart"),
    "hf://openai/whisper-tiny": tiny_whisper,
}
SHORTER = {"train": "-train_steps 2 -train_minutes 0", "translate": "-min_length 2 -max_length 3"}


def lines_of(page):
    blocks = re.findall(r"```sh\n(.*?)```", page.read_text(), re.DOTALL)
    return [
        shlex.join(shlex.split(line, comments=True))
        for block in blocks
        for line in block.replace("\\\n", " ").splitlines()
    ]


def our_command(line):
    """Its words, if the line runs one of our programs."""
    found = OURS.search(line)
    if found:
        name, *words = shlex.split(found[1])
        return [{"server": "serve"}.get(name, name.removesuffix(".py")), *words]
    return None


def write_users_files(topic):
    if topic == "localization":
        write_lines("memory.po", (f'msgid "{line}"\nmsgstr "{line}"\n' for line in made_up_sentences(200)))
        write_lines("new.po", ['msgid "kalo scene %s"', 'msgstr ""'])
        write_lines("terms.tsv", ["scene\tSzene"])
    for split, short, count in (("train", "a", 40), ("valid", "v", 3), ("test", "t", 3)):
        sources = targets = made_up_sentences(count)
        for name in (f"{split}.src", f"{split}.tgt", f"{short}.en", f"{short}.de"):
            write_lines(name, sources)
        if folder := {"images": "lines", "speech": "clips"}.get(topic):
            Path(folder).mkdir(exist_ok=True)
            sources, targets = (
                [f"{split}{n}.{'png' if topic == 'images' else 'wav'}" for n in range(3)],
                ["ab c"] * 3,
            )
            for path in (Path(folder, name) for name in sources):
                picture("abcd").save(path) if topic == "images" else soundfile.write(
                    path, sound("abcd"), 8000
                )
            soundfile.write("talk.mp3", sound("abcd"), 8000)
            rows = (f"{name},{name},{text}" for name, text in zip(sources, targets, strict=True))
            write_lines(f"{folder}/{split}.csv", ["file_name,speaker,text", *rows])
        write_lines(f"{split}.tsv", map("\t".join, zip(sources, targets, strict=True)))


@pytest.mark.parametrize("page", TUTORIALS, ids=lambda page: page.stem)
def test_a_tutorials_commands_run(page, monkeypatch, capsys):
    write_users_files(page.stem)
    client = None
    with ExitStack() as servers:
        for line in lines_of(page):
            line = re.sub(r"hf://\S+", lambda name: str(TINY_MODELS[name[0]]()), line)
            program, *words = shlex.split(line)
            if program == "cd":
                monkeypatch.chdir(words[0])
            elif program == "curl":
                assert client.post(words[0].split("/", 3)[3], content=words[2]).status_code == 200
            elif not (command := our_command(line)):
                assert program in ("make", "pip", "source"), line
            elif command[0] == "serve":
                client = servers.enter_context(serving(shlex.join(command[1:])))
                assert client.get("/").status_code == 200
            else:
                assert "no effect" not in run(f"{shlex.join(command)} {SHORTER.get(command[0], '')}")
    if page.stem == "nlu":
        assert re.search('"name": "book_ticket".*"role": "from".*"Birmingham"', capsys.readouterr().out)
    elif page.stem == "localization":
        assert re.search('msgstr "(?=.*Szene)(?=.*%s)', Path("new.de.po").read_text())
    else:
        assert len(read_lines("pred.txt")) == 3


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_a_pages_flags_scripts_and_links_exist(page):
    for line in lines_of(page):
        if script := re.search(r"tools/\w+\.py", line):
            assert (ROOT / script[0]).is_file()
        name, *words = our_command(line) or [None]
        if name == "nlu":
            module = import_module(f"onmtlite.cli.nlu.{words[0]}")
            assert {flag.name for flag in read_flags(words[1:])} <= {
                *module.ALIASES,
                *module.OPTIONS.model_fields,
            }, line
        elif name and "-plugins" not in words:  # the plug-ins' own test runs that one
            known = Command(name, []).schema.keys()
            assert {flag.name for flag in read_flags(words, "config")} <= known, line
    for target, anchor in re.findall(
        r"\]\((?!http)([^)#]*)#?([^)]*)\)", re.sub(r"(?s)```.*?```|`.*?`", "", page.read_text())
    ):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings], (
                anchor
            )


def test_the_examples_are_there_already_in_a_clone(monkeypatch):
    monkeypatch.chdir(ROOT)
    assert "already" in run("examples")


def test_the_package_has_no_symbolic_link_for_windows_to_break():
    assert not [path for path in (ROOT / "onmtlite").rglob("*") if path.is_symlink()]
    run("examples")
    assert Path("configs/demo.yaml").read_text() == (ROOT / "configs/demo.yaml").read_text()
