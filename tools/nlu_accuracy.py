"""Train the default NLU pipeline on benchmark sets, and score it on their test files.

The data folder has a folder for each set, with `test.yml` and the training files in Rasa's format.
"""

import argparse
import random
import resource
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from string import ascii_lowercase
from typing import Any

from benchmarking.measure import peak_megabytes

from onmtlite.errors import UserError
from onmtlite.nlu.config.reading import load_config, with_pretrained
from onmtlite.nlu.evaluation.audit import audit
from onmtlite.nlu.evaluation.thresholds import FallbackTradeOff, Verdict
from onmtlite.nlu.formats import load_data
from onmtlite.nlu.message import FALLBACK_INTENT, Entity, Message
from onmtlite.nlu.pipeline_config import default_pipeline
from onmtlite.nlu.trainer import Trainer

SETS = [
    "hwu64/train",
    "snips/train",
    "banking77/train",
    "banking77/train-10",
    "snips/train-10",
    "smp2019-zh/train",
]
UNRELATED = {"hwu64": "banking77", "snips": "banking77", "banking77": "snips"}
COLUMNS = [
    *("Training set", "Accuracy", "Span F1", "Token F1", "Training CPU s", "Peak MB"),
    *("Gibberish falls back", "Unrelated falls back", "Test set falls back", "False fallbacks"),
    "Unrelated at 2% false",
    *("parse ms", "parse_many ms"),
]
PROBES = 500
TIMED = 1000  # messages
SWAPPED = 0.05  # of the labels

Parse = dict[str, Any]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("data", type=Path, help="the data folder")
    parser.add_argument("--sets", nargs="+", default=SETS, help="training files, without .yml")
    parser.add_argument("--pretrained", help="as for onmtlite nlu train")
    parser.add_argument("--pretrained-seconds", type=float, help="likewise")
    parser.add_argument(
        "--swap", action="store_true", help="only swap labels, and see how many the audit finds"
    )
    arguments = parser.parse_args()
    if arguments.swap:
        for name in arguments.sets:
            print(f"{name}: {_percent(swaps_found(arguments.data, name))}% of the swapped labels come first")
        return
    print(_row(COLUMNS), _row(["---"] * len(COLUMNS)), sep="\n", flush=True)
    for name in arguments.sets:
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:  # so that the peak memory is this set's
            job = pool.submit(
                measure, arguments.data, name, arguments.pretrained, arguments.pretrained_seconds
            )
            print(_row(job.result()), flush=True)


def measure(folder: Path, name: str, pretrained: str | None, budget: float | None = None) -> list[str]:
    corpus = name.partition("/")[0]
    language = language_of(name)
    pipeline = default_pipeline(language)
    config = load_config({"language": language, "pipeline": pipeline})
    started = time.process_time()
    trainer = Trainer(with_pretrained(config, pretrained, budget) if pretrained else config)
    interpreter = trainer.train(load_data(folder / f"{name}.yml"))
    seconds = time.process_time() - started
    megabytes = peak_megabytes(resource.getrusage(resource.RUSAGE_SELF))

    def parse(texts: Iterable[str]) -> list[Parse]:
        return list(interpreter.parse_many(texts))

    tests = load_data(folder / corpus / "test.yml").training_examples
    parses = parse(test.text for test in tests)
    is_right = [best_intent(own) == test.get("intent") for own, test in zip(parses, tests, strict=True)]
    scores = [_share(is_right), span_f1(tests, parses), token_f1(tests, parses)]
    others = parse(unrelated(folder, corpus))
    rates = [
        _share(list(map(falls_back, parse(gibberish(language))))),
        _share(list(map(falls_back, others))),
        _share(list(map(falls_back, parses))),
        _share([right and falls_back(own) for right, own in zip(is_right, parses, strict=True)]),
        caught_at_suggested_threshold(parses, is_right, others),
    ]
    texts = [test.text for test in tests[:TIMED]]
    times = [_milliseconds(own, texts) for own in (lambda texts: map(interpreter.parse, texts), parse)]
    return [
        name,
        *map(_percent, scores),
        f"{seconds:.0f}",
        f"{megabytes:,.0f}",
        *map(_percent, rates),
        *times,
    ]


def _milliseconds(parse: Callable[[list[str]], Iterable[Parse]], texts: list[str]) -> str:
    started = time.process_time()
    list(parse(texts))
    return f"{1000 * (time.process_time() - started) / len(texts):.2f}"


def language_of(name: str) -> str:
    return "zh" if name.partition("/")[0].endswith("-zh") else "en"


def swaps_found(folder: Path, name: str) -> float | None:
    """The share of the examples with a random other label that is among as many of the audit's first."""
    data, rng = load_data(folder / f"{name}.yml"), random.Random(0)
    intents, examples = sorted(data.intents), data.intent_examples
    swapped = rng.sample(examples, round(SWAPPED * len(examples)))
    for example in swapped:
        example.set("intent", rng.choice([own for own in intents if own != example.get("intent")]))
    first = {suspect.example for suspect in audit(data, language_of(name)).suspects[: len(swapped)]}
    return _share([example in first for example in swapped])


def falls_back(parse: Parse) -> bool:
    return parse["intent"]["name"] == FALLBACK_INTENT


def caught_at_suggested_threshold(
    parses: Sequence[Parse], is_right: Sequence[bool], others: Sequence[Parse]
) -> float | None:
    """The share of `others` below the threshold that `nlu test` suggests for `parses`."""
    trade_off = FallbackTradeOff()
    verdicts: list[Verdict] = ["right" if own else "wrong" for own in is_right]
    verdicts += ["out of scope"] * len(others)
    for parse, verdict in zip([*parses, *others], verdicts, strict=True):
        trade_off.add(verdict, parse["intent_ranking"][falls_back(parse)]["confidence"])
    threshold = trade_off.suggestion()
    return None if threshold is None else trade_off.fallback_shares(threshold).get("out of scope")


def best_intent(parse: Parse) -> str:
    """With any fallback undone."""
    return parse["intent_ranking"][falls_back(parse)]["name"]


def span_f1(tests: Sequence[Message], parses: Sequence[Parse]) -> float | None:
    def spans(entities: list[Entity]) -> set:
        return {(entity["start"], entity["end"], entity["entity"]) for entity in entities}

    return _f1(
        (spans(test.get("entities", [])), spans(own["entities"]))
        for test, own in zip(tests, parses, strict=True)
    )


def token_f1(tests: Sequence[Message], parses: Sequence[Parse]) -> float | None:
    """Over tokens and the types of the entities that they overlap."""

    def typed(entities: list[Entity], parse: Parse) -> set:
        tokens = parse["text_tokens"]
        return {
            (start, own["entity"])
            for start, end in tokens
            for own in entities
            if start < own["end"] and own["start"] < end
        }

    pairs = zip(tests, parses, strict=True)
    return _f1((typed(test.get("entities", []), own), typed(own["entities"], own)) for test, own in pairs)


def gibberish(language: str) -> list[str]:
    """Words of random letters, or for Chinese random characters."""
    rng = random.Random(0)
    if language == "zh":
        return [
            "".join(map(chr, rng.choices(range(0x4E00, 0x9FA6), k=rng.randint(2, 10)))) for _ in range(PROBES)
        ]
    words = ("".join(rng.choices(ascii_lowercase, k=rng.randint(3, 12))) for _ in range(4 * PROBES))
    return [" ".join(next(words) for _ in range(rng.randint(1, 4))) for _ in range(PROBES)]


def unrelated(folder: Path, corpus: str) -> list[str]:
    if corpus not in UNRELATED:
        return []
    texts = [example.text for example in load_data(folder / UNRELATED[corpus] / "test.yml").training_examples]
    return random.Random(0).sample(texts, min(PROBES, len(texts)))


def _f1(pairs: Iterable[tuple[set, set]]) -> float | None:
    shared = total = 0
    for wanted, found in pairs:
        shared, total = shared + len(wanted & found), total + len(wanted) + len(found)
    return 2 * shared / total if total else None


def _share(flags: Sequence[bool]) -> float | None:
    return sum(flags) / len(flags) if flags else None


def _percent(share: float | None) -> str:
    return "" if share is None else f"{100 * share:.1f}"


def _row(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |"


if __name__ == "__main__":
    try:
        main()
    except UserError as error:
        sys.exit(str(error))
