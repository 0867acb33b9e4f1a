"""Time onmtlite beside Rasa 3.6.21 or its own release: the training command, the first and the median parse.

All get the same config file, which spells out Rasa's default pipeline, and the same data. The data folder
has a folder for each set, with `test.yml` and the training files.
"""

import argparse
import json
import os
import random
import sys
import time
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

import yaml
from benchmarking import nlu_parsing
from benchmarking.measure import RunFailed, run_logged

from onmtlite.errors import UserError
from onmtlite.nlu.formats import load_data

PARSES = 300
MEASURES = ["Training s", "Training MB", "First parse s", "Median parse ms", "Parsing MB"]
TRAIN_COMMANDS = {"onmtlite": ["nlu", "train"], "rasa": ["train", "nlu"]}


def rasa_default_config(epochs: int) -> dict[str, Any]:
    neural = {"epochs": epochs, "constrain_similarities": True}
    pipeline = [
        {"name": "WhitespaceTokenizer"},
        {"name": "RegexFeaturizer"},
        {"name": "LexicalSyntacticFeaturizer"},
        {"name": "CountVectorsFeaturizer"},
        {"name": "CountVectorsFeaturizer", "analyzer": "char_wb", "min_ngram": 1, "max_ngram": 4},
        {"name": "DIETClassifier", **neural},
        {"name": "EntitySynonymMapper"},
        {"name": "ResponseSelector", **neural},
        {"name": "FallbackClassifier", "threshold": 0.3, "ambiguity_threshold": 0.1},
    ]
    return {"recipe": "default.v1", "assistant_id": "benchmark", "language": "en", "pipeline": pipeline}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    add = parser.add_argument
    add("data", type=Path, help="the data folder")
    add("rasa_python", nargs="?", help="the Python of an environment that has Rasa")
    add("--released", type=Path, help="a checkout of an older onmtlite")
    add(
        "--sets",
        nargs="+",
        default=["snips/train-10", "banking77/train-10"],
        help="training files, without .yml",
    )
    add("--epochs", type=int, default=100, help="in the config; 100 is Rasa's default pipeline")
    add("--folder", type=Path, default=Path("runs/nlu-benchmark"), help="for models and logs")
    arguments = parser.parse_args()
    peers = {
        "onmtlite": ("onmtlite", sys.executable, {"PYTHONPATH": str(Path(__file__).resolve().parents[1])})
    }
    if arguments.released:
        if not (arguments.released / "onmtlite").is_dir():
            parser.error(f"{arguments.released} is not a checkout of onmtlite")
        peers["released"] = "onmtlite", sys.executable, {"PYTHONPATH": str(arguments.released.resolve())}
    if arguments.rasa_python:
        if not os.access(arguments.rasa_python, os.X_OK):
            parser.error(f"{arguments.rasa_python} is not a program")
        peers["rasa"] = "rasa", os.path.abspath(arguments.rasa_python), {"RASA_TELEMETRY_ENABLED": "false"}
    arguments.folder.mkdir(parents=True, exist_ok=True)
    print(f"| Training set | Toolkit | {' | '.join(MEASURES)} |\n{'|---' * (2 + len(MEASURES))}|", flush=True)
    for name in arguments.sets:
        training = (arguments.data / f"{name}.yml").resolve()
        texts = [example.text for example in load_data(training.with_name("test.yml")).training_examples]
        texts = random.Random(0).choices(texts, k=1 + PARSES)
        figures = {}
        for peer, setup in peers.items():
            # A new one, so that no cache helps.
            folder = Path(mkdtemp(prefix=f"{peer}-", dir=arguments.folder)).resolve()
            (folder / "config.yml").write_text(yaml.safe_dump(rasa_default_config(arguments.epochs)))
            (folder / "texts.json").write_text(json.dumps(texts))
            figures[peer] = measure(*setup, training, folder)
            _print_row(name, peer, figures[peer])
            if peer != "onmtlite":
                pairs = zip(figures["onmtlite"], figures[peer], strict=True)
                _print_row(name, "ratio", [theirs / ours for ours, theirs in pairs])


def measure(
    toolkit: str, python: str, environment: dict[str, str], training: Path, folder: Path
) -> list[float]:
    """The figures that MEASURES names. Both times count from the start of the process."""
    timings = folder / "timings.json"
    files = ["--config", "config.yml", "--nlu", str(training), "--out", "models"]
    started = time.time()
    training_memory = run_logged(
        [python, "-m", toolkit, *TRAIN_COMMANDS[toolkit], *files], folder / "train.log", environment
    )
    trained = time.time()
    (model,) = (folder / "models").iterdir()
    command = [python, nlu_parsing.__file__, toolkit, str(model), "texts.json", str(timings)]
    parsing_memory = run_logged(command, folder / "parse.log", environment)
    parsing = json.loads(timings.read_text())
    first_parse, median_parse = parsing["first_parse_at"] - trained, 1000 * parsing["median_seconds"]
    return [trained - started, training_memory, first_parse, median_parse, parsing_memory]


def _print_row(name: str, toolkit: str, figures: list[float]) -> None:
    cells = (f"{figure:,.0f}" if figure >= 100 else f"{figure:.3g}" for figure in figures)
    print(f"| {name} | {toolkit} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    try:
        main()
    except (RunFailed, UserError) as error:
        sys.exit(str(error))
