"""Train small models with real OpenNMT-py releases, and compare their translations with onmtlite's."""

import argparse
import math
from collections import Counter
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path

from importing.cases import CASES, Case
from importing.releases import MAX_LENGTH, PEER_NAMES, Outputs, Release, Size, gold_scores, write_corpus

from onmtlite.cli.main import main as onmtlite
from onmtlite.io.files import read_lines

SIZE = Size(width=32, vocabulary=800, steps=300)
TEST_LINES = 200
GOLD_TOLERANCE = 0.001
BEAM_AGREEMENT = 0.99


def write_corpora(data: Path, folder: Path) -> None:
    """So small a model writes little but <unk> unless it learns from short targets of common words."""
    sources, targets = (list(read_lines(str(data / f"train.{language}"))) for language in ("en", "de"))
    counts = Counter(word for target in targets for word in target.split())
    common = {word for word, _ in counts.most_common(1000)}
    easy = [
        (source, target)
        for source, target in zip(sources, targets, strict=True)
        if len(target.split()) <= 11 and common.issuperset(target.split())
    ]
    write_corpus(folder, "train", [source for source, _ in easy], [target for _, target in easy])
    tests = (list(read_lines(str(data / f"test2016.{language}")))[:TEST_LINES] for language in ("en", "de"))
    write_corpus(folder, "test", *tests)


def translate(checkpoint: Path, case: Case) -> Outputs:
    folder, log = checkpoint.parent, checkpoint.with_suffix(".ours.log")
    output = checkpoint.with_suffix(".ours")
    common = ["translate", "-model", checkpoint, "-src", folder / case.source, "-output", output]
    common += ["-max_length", MAX_LENGTH, "-length_penalty", "none"]
    scoring = ["-tgt", folder / case.references, "-verbose"]
    found = []
    with log.open("w", encoding="utf-8") as stream, redirect_stderr(stream), redirect_stdout(stream):
        for flags in (["-beam_size", 1, *scoring], ["-beam_size", 5]):
            if onmtlite([str(word) for word in common + flags]):
                raise SystemExit(f"onmtlite failed; see {log}")
            found.append(list(read_lines(str(output))))
    return Outputs(found[0], found[1], gold_scores(log))


def compare(version: str, case: Case, theirs: Outputs, ours: Outputs) -> bool:
    """Print a row of the table, and say if it passes."""
    greedy, beam = (
        sum(one == other for one, other in zip(*lines, strict=True))
        for lines in ((theirs.greedy, ours.greedy), (theirs.beam, ours.beam))
    )
    # Sparsemax gives some words no probability: -inf there, and a floor here.
    gaps = [
        abs(one - other) if one > -math.inf else 0 if other < math.log(1e-20) else math.inf
        for one, other in zip(theirs.gold, ours.gold, strict=True)
    ]
    passes = greedy == TEST_LINES and beam >= BEAM_AGREEMENT * TEST_LINES and max(gaps) <= GOLD_TOLERANCE
    cells = (
        version,
        case.name,
        len({*theirs.greedy}),
        greedy,
        beam,
        f"{max(gaps):.4f}",
        "yes" if passes else "NO",
    )
    print("|", " | ".join(map(str, cells)), "|", flush=True)
    return passes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--data", type=Path, required=True, help="has tokenised train.en, train.de, test2016.en, test2016.de"
    )
    parser.add_argument("--folder", type=Path, default=Path("runs/import"), help="keeps finished models")
    parser.add_argument("--venvs", type=Path, default=Path("runs"), help="has an opennmt-VERSION for each")
    parser.add_argument("--releases", nargs="+", choices=PEER_NAMES, default=list(PEER_NAMES))
    names = [case.name for case in CASES]
    parser.add_argument("--cases", nargs="+", choices=names, default=names)
    arguments = parser.parse_args()
    folder = arguments.folder
    if not (folder / "test.src").exists():
        write_corpora(arguments.data, folder)
    print(f"| Release | Model | Distinct | Same greedy, of {TEST_LINES} | Same beam | Gold gap | Passes |")
    print("|---" * 7 + "|")
    passed = []
    for version in arguments.releases:
        release = Release(version, arguments.venvs)
        cases = [case for case in CASES if release.major in case.majors and case.name in arguments.cases]
        release.train_and_translate(cases, SIZE, folder)
        for case in cases:
            ours = translate(folder / release.checkpoint(case, SIZE), case)
            passed.append(compare(version, case, release.outputs(case, folder), ours))
    raise SystemExit(0 if all(passed) else 1)


if __name__ == "__main__":
    main()
