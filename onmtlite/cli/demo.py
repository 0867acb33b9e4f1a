"""`onmtlite demo`: the three commands on the Carnegie Mellon Pronouncing Dictionary."""

import sys
import time
from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from typing import Any

from onmtlite.cli.command import Command
from onmtlite.cli.demo_data import Dictionary, prepare, write_split
from onmtlite.cli.examples import EXAMPLES
from onmtlite.io.checkpoint_names import find_checkpoint

CONFIG = EXAMPLES / "demo.yaml"
TESTED_WORDS = 2500
SHOWN_WORDS = (  # of those; the dictionary also has words that nobody wants to be shown
    *("pointing", "balloon", "whatsoever", "songbook", "express", "negotiations", "sparkly", "igloo"),
    *("excursions", "politeness", "bookshop", "punctuation", "tapestries", "campfires", "chestnut"),
)


def run(train_flags: Sequence[str]) -> None:
    started = time.perf_counter()
    test = dict(islice(prepare()["test"].items(), TESTED_WORDS))
    write_split("demo", {word: said[:1] for word, said in test.items()})
    _run("preprocess", "-overwrite")
    newest = find_checkpoint(_run("train", *train_flags)["save_model"])
    output = _run("translate", "-model", newest)["output"]
    _show(test, Path(output).read_text().splitlines())
    print(f"The demo took {time.perf_counter() - started:.0f} seconds. Try a word of your own:")
    print(
        f"  echo 'b l o r p i n g' | {sys.executable} -m onmtlite translate -model {newest} -src - -output -"
    )


def _run(name: str, *flags: str) -> dict[str, Any]:
    """Returns the options that it had."""
    print(f"\n$ onmtlite {name} -config configs/{CONFIG.name} {' '.join(flags)}", flush=True)
    command = Command(name, ["-config", str(CONFIG), *flags])
    command.run(config := command.resolve())
    return config.given


def _show(test: Dictionary, outputs: list[str]) -> None:
    print(f"\n{'unseen word':<18}{'the model says':<34}the dictionary says")
    answers = dict(zip(test, outputs, strict=True))
    for word in filter(answers.__contains__, SHOWN_WORDS):
        output = answers[word]
        print(f"{word:<18}{output:<34}{'the same' if output in test[word] else test[word][0]}")
    right = sum(output in test[word] for word, output in answers.items())
    print(f"\nWholly right: {right} of {len(test)} unseen words ({right / len(test):.1%})")
