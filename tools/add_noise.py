"""Add noisy pairs to a parallel corpus, to measure what `onmtlite clean` wins back.

    python tools/add_noise.py noisy --src train.en --tgt train.de

keeps every pair, and adds spoilt ones until they are 30% of all, in equal numbers of each kind. It shuffles
them into noisy.src and noisy.tgt, and writes each line's kind to noisy.kinds. After `clean -rejected FILE`,

    python tools/add_noise.py noisy --caught FILE

counts the dropped pairs of each kind.
"""

import argparse
import json
import sys
from collections import Counter
from collections.abc import Callable, Sequence
from itertools import cycle, islice
from random import Random

from onmtlite.cli.main import run_tool
from onmtlite.data.aligned import TextOptions, read_aligned
from onmtlite.io.files import open_output, read_lines

Pair = tuple[str, ...]


def _inserted(text: str, word: str, rng: Random) -> str:
    words = text.split()
    words.insert(rng.randrange(len(words) + 1), word)
    return " ".join(words)


def _cut_or_joined(pair: Pair, other: Pair, rng: Random) -> Pair:
    words = pair[1].split()
    return pair[0], " ".join(
        words[: max(len(words) // 3, 1)]
    ) if rng.random() < 0.5 else f"{pair[1]} {other[1]}"


def _with_other_numbers(pair: Pair, other: Pair, rng: Random) -> Pair:
    numbers = rng.sample(range(1, 3000), 2)
    return tuple(_inserted(text, str(number), rng) for text, number in zip(pair, numbers, strict=True))


# Each makes a pair from two clean ones, drawn at random.
KINDS: dict[str, Callable[[Pair, Pair, Random], Pair]] = {
    "duplicate": lambda pair, other, rng: other,
    "copy": lambda pair, other, rng: (pair[0], pair[0]),
    "length": _cut_or_joined,
    "language": lambda pair, other, rng: rng.choice([(pair[0], other[0]), (other[1], pair[1]), pair[::-1]]),
    "numbers": _with_other_numbers,
    "placeholders": lambda pair, other, rng: (pair[0], _inserted(pair[1], rng.choice(["%s", "{name}"]), rng)),
    "misaligned": lambda pair, other, rng: (pair[0], other[1]),
}


def with_noise(pairs: Sequence[Pair], share: float, seed: int) -> list[tuple[Pair, str]]:
    rng = Random(seed)
    rows = [(pair, "clean") for pair in pairs]
    for kind in islice(cycle(KINDS), round(len(pairs) * share / (1 - share))):
        rows.append((KINDS[kind](rng.choice(pairs), rng.choice(pairs), rng), kind))
    rng.shuffle(rows)
    return rows


def report_caught(prefix: str, rejected: str) -> None:
    """Of two equal pairs the later is dropped; if that is the clean one, it counts as its duplicate."""
    kinds = list(read_lines(f"{prefix}.kinds"))
    caught: Counter[str] = Counter()
    for row in map(json.loads, read_lines(rejected)):
        kind = kinds[int(row["place"].rpartition(":")[2]) - 1]
        caught["duplicate" if kind == "clean" and "duplicate" in row["reason"] else kind] += 1
    for kind, count in sorted(Counter(kinds).items()):
        print(f"{kind:<13}{caught[kind]:>7} of {count:>7} dropped ({caught[kind] / count:.1%})")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("prefix")
    job = parser.add_mutually_exclusive_group(required=True)
    job.add_argument("--caught", metavar="FILE")
    job.add_argument("--src")
    parser.add_argument("--tgt")
    parser.add_argument("--share", type=float, default=0.3, help="of noise in the result, below 1")
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    if arguments.caught:
        report_caught(arguments.prefix, arguments.caught)
        return
    pairs = list(read_aligned(*TextOptions().pair(arguments.src, arguments.tgt)))
    rows = [(*pair, kind) for pair, kind in with_noise(pairs, arguments.share, arguments.seed)]
    for column, suffix in enumerate(["src", "tgt", "kinds"]):
        with open_output(f"{arguments.prefix}.{suffix}") as file:
            file.write("".join(f"{row[column]}\n" for row in rows).encode())


if __name__ == "__main__":
    sys.exit(run_tool(main))
