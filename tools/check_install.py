"""Install a wheel, and then this checkout's last commit by its URL, each into an empty environment.

Each must work away from the checkout: with no extra, and then with the one that the demo needs.
"""

import argparse
import os
import re
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

ROOT = Path(__file__).resolve().parent.parent
LEAST_RIGHT = 10  # percent of the words, after a sixth of the demo's training


def call(folder: Path, *command: str | Path, status: int = 0) -> str:
    print("$", *command, flush=True)
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    if done.returncode != status:
        sys.exit(f"It ended with {done.returncode}:\n{done.stdout[-2000:]}{done.stderr[-2000:]}")
    return done.stdout + done.stderr


def expect(pattern: str, printed: str) -> re.Match[str]:
    if not (found := re.search(pattern, printed)):
        sys.exit(f"Expected {pattern} in:\n{printed[-2000:]}")
    return found


def check(folder: Path, source: str) -> None:
    folder.mkdir()
    call(folder, sys.executable, "-m", "venv", "venv")
    programs = folder / "venv" / "bin"
    onmtlite, install = (
        programs / "onmtlite",
        [str(programs / "pip"), "install", "-q", "-c", str(ROOT / "constraints.txt")],
    )
    call(folder, *install, source)
    expect("`demo` extra", call(folder, onmtlite, "demo", status=1))
    expect("`serve` extra", call(folder, programs / "onmt_server", "-model", "any", status=1))
    call(folder, onmtlite, "examples")
    for language, text, intent in (("en", "good morning", "greet"), ("zh", "你好", "问候")):
        call(project := folder / "configs" / "nlu" / language, onmtlite, "nlu", "train")
        expect(
            f'"name": "{intent}"',
            call(project, onmtlite, "nlu", "parse", "--text", text).partition("entities")[0],
        )
    (folder / "pairs.tsv").write_text("a b\tb a\n" * 9)
    call(
        folder, programs / "onmt_preprocess", "-train_src", "pairs.tsv", "-save_data", "d", "-preset", "tiny"
    )
    call(folder, programs / "onmt_train", "-data", "d", "-preset", "tiny", "-train_steps", "1")
    flags = "-model model -src pairs.tsv -tgt pairs.tsv -max_length 2 -report_bleu -report_rouge"
    expect("(?s)BLEU.*ROUGE", call(folder, programs / "onmt_translate", *flags.split()))
    call(folder, *install, f"onmtlite[demo] @ {source}")  # as the message said
    right = expect(r"Wholly right: .* \(([\d.]+)%\)", call(folder, onmtlite, "demo", "-train_steps", "150"))
    print(right[0])
    if float(right[1]) < LEAST_RIGHT:
        sys.exit("The demo's model learnt too little.")


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    with TemporaryDirectory() as temporary:
        folder = Path(temporary)
        call(folder, "git", "clone", "-q", ROOT, "clone")
        call(folder, sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", folder / "clone")
        (wheel,) = folder.glob("*.whl")
        check(folder / "from-wheel", wheel.as_uri())
        # Older pips refuse `name @ URL` if the URL has no host.
        check(folder / "from-git", f"git+{ROOT.as_uri()}".replace("://", "://localhost", 1))
    print("Both installs work.")


if __name__ == "__main__":
    main()
