"""Write tests/fixtures/opennmt: each release's flags, and tiny models with their outputs on made-up text."""

import argparse
import json
import random
import shutil
from dataclasses import asdict, replace
from pathlib import Path

from importing.cases import CASES
from importing.releases import PEER_NAMES, Release, Size, write_corpus

FIXTURES = Path(__file__).parent.parent / "tests" / "fixtures" / "opennmt"
# With small first weights, so small an RNN would ignore its source, and hide mistakes in the encoder.
SIZE = Size(width=8, vocabulary=10, steps=120, param_init=0.7)
KEPT = {
    "1.2.0": ("brnn-copy", "transformer-copy", "sparsemax"),
    "2.3.0": ("gru-mlp", "relative", "average", "mean"),
    "3.5.1": ("bridge-gate", "features", "rotary", "concat", "transformer"),
}
_WORDS = ["a", "be", "cee", "d", "ee", "eff", "g", "ha", "i", "jay", "ka", "l"]  # two too many to keep


def write_reversal(folder: Path, split: str, count: int) -> None:
    rng = random.Random(split)
    sources = [rng.choices(_WORDS, k=rng.randint(2, 7)) for _ in range(count)]
    write_corpus(folder, split, [" ".join(s) for s in sources], [" ".join(reversed(s)) for s in sources])


def one_line_each(tree: dict[str, object], depth: int, indent: str = " ") -> str:
    """JSON that is broken into lines only for the first `depth` levels."""
    lines = [
        f"{indent}{json.dumps(name)}: "
        + (
            one_line_each(value, depth - 1, indent + " ")
            if depth > 1 and isinstance(value, dict)
            else json.dumps(value, ensure_ascii=False)
        )
        for name, value in tree.items()
    ]
    return "{\n" + ",\n".join(lines) + f"\n{indent[1:]}}}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, default=Path("runs/fixtures"), help="keeps finished models")
    parser.add_argument("--venvs", type=Path, default=Path("runs"), help="has an opennmt-VERSION for each")
    arguments = parser.parse_args()
    folder = arguments.folder
    write_reversal(folder, "train", 1000)
    write_reversal(folder, "test", 8)
    flags: dict[str, object] = {}
    expected: dict[str, object] = {}
    for version in PEER_NAMES:
        release = Release(version, arguments.venvs)
        flags[version] = release.flags()
        cases = [case for case in CASES if case.name in KEPT[version]]
        specials = 4 if release.major == 3 else 0  # which its cap on the vocabulary counts
        release.train_and_translate(cases, replace(SIZE, vocabulary=SIZE.vocabulary + specials), folder)
        copies = []
        for case in cases:
            name = f"{version}-{case.name}"
            copies += [folder / release.checkpoint(case, SIZE), FIXTURES / f"{name}.pt"]
            if (weights := copies[-2].with_suffix(".safetensors")).exists():
                shutil.copy(weights, FIXTURES / f"{name}.safetensors")
            files = {"source": case.source, "references": case.references}
            expected[name] = files | asdict(release.outputs(case, folder))
        release.shrink(copies)
    shutil.copy(folder / "1.2.0-brnn-copy.vocab.pt", FIXTURES)
    for suffix in ("src", "feats", "tgt", "uncopied"):
        shutil.copy(folder / f"test.{suffix}", FIXTURES)
    (FIXTURES / "flags.json").write_text(one_line_each(flags, 3) + "\n", encoding="utf-8")
    (FIXTURES / "expected.json").write_text(one_line_each(expected, 2) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
