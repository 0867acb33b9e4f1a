"""Load a model, parse each text of a JSON list, and write the timings as JSON.

It also runs in Rasa's Python 3.10, so it imports only the toolkit that it is asked for.
Arguments: onmtlite or rasa, the model, the texts, the output.
"""

import importlib
import json
import sys
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import Any


def onmtlite_parser(model: str) -> Callable[[str], Any]:
    from onmtlite.nlu.interpreter import Interpreter

    return Interpreter.load(model).parse


def rasa_parser(model: str) -> Callable[[str], Any]:
    import asyncio

    agent = importlib.import_module("rasa.core.agent").Agent.load(model)
    loop = asyncio.new_event_loop()
    return lambda text: loop.run_until_complete(agent.parse_message(text))


def main(toolkit: str, model: str, texts_path: str, output: str) -> None:
    first, *texts = json.loads(Path(texts_path).read_text("utf-8"))
    parse = {"onmtlite": onmtlite_parser, "rasa": rasa_parser}[toolkit](model)
    if not parse(first)["intent"]["name"]:
        sys.exit(f"{model} gives no intent.")
    first_parse_at, seconds = time.time(), []
    for text in texts:
        started = time.perf_counter()
        parse(text)
        seconds.append(time.perf_counter() - started)
    Path(output).write_text(json.dumps({"first_parse_at": first_parse_at, "median_seconds": median(seconds)}))


if __name__ == "__main__":
    main(*sys.argv[1:])
