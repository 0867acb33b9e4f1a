"""Time and memory on corpora of millions of pairs, which are made from a real one. Keep the machine idle.

A made pair joins the start of one real pair to the end of another, so that nearly every line is new.
"""

import argparse
import random
import shutil
import sys
import time
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from string import ascii_lowercase

from benchmarking.corpus import read_lines
from benchmarking.measure import ONMTLITE, RunFailed, run_logged
from benchmarking.peers import python_with

PARTS = ("preprocess", "peer", "train", "corpora", "translate", "nlu")
MODEL = (
    "-encoder_type transformer -decoder_type transformer -layers 1 -hidden_size 32 -word_vec_size 32 "
    "-heads 2 -transformer_ff 64 -position_encoding -optim adam -learning_rate 0.003 -seed 1"
)
INTENTS = 30
VOCABULARIES = "-src_vocab_size 8000 -tgt_vocab_size 2000"


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    add = parser.add_argument
    add("--pairs", type=int, nargs="+", default=[1_000_000, 10_000_000], help="a corpus of each size")
    add(
        "--parts",
        choices=PARTS,
        nargs="+",
        default=PARTS,
        help="train and translate need earlier parts' files",
    )
    add("--peer-pairs", type=int, default=1_000_000, help="the largest corpus that the peer gets")
    add("--lines", type=int, nargs="+", default=[100_000, 1_000_000], help="to translate")
    add(
        "--examples", type=int, nargs="+", default=[2000, 20_000], help="for NLU, with 50 lookup entries each"
    )
    add("--data", type=Path, default=Path("data/multi30k"), help="holds train.en and train.de")
    add("--peer-venv", type=Path, default=Path("runs/peer-1.2.0-venv"), help="made if it is missing")
    add("--folder", type=Path, default=Path("runs/scale"), help="needs 4 GB")
    return parser.parse_args()


def write_corpus(real: Path, prefix: Path, pairs: int) -> None:
    for language in ("en", "de"):
        if not (path := prefix.with_suffix(f".{language}")).exists():
            sentences, draw = (
                [line.split() for line in read_lines(real / f"train.{language}")],
                random.Random(1),
            )
            starts = [" ".join(words[: len(words) // 2]) for words in sentences]
            ends = [" ".join(words[len(words) // 2 :]) for words in sentences]
            with path.with_suffix(".part").open("w", encoding="utf-8") as stream:
                stream.writelines(f"{draw.choice(starts)} {draw.choice(ends)}\n" for _ in range(pairs))
            path.with_suffix(".part").rename(path)


def write_nlu_data(real: Path, path: Path, examples: int) -> None:
    """A sentence's first two words are its intent, and it ends in a made-up place."""
    draw, sentences = random.Random(1), [line.split() for line in read_lines(real / "train.en")]
    openings = dict(Counter("_".join(words[:2]) for words in sentences).most_common(INTENTS))
    fitting = [words for words in sentences if "_".join(words[:2]) in openings and "[" not in "".join(words)]
    places = ["".join(draw.choices(ascii_lowercase, k=9)) for _ in range(50 * examples)]
    with path.open("w", encoding="utf-8") as stream:
        for words in draw.choices(fitting, k=examples):
            text = f"{' '.join(words[:8])} in [{draw.choice(places)}](place)"
            stream.write(f"## intent:{'_'.join(words[:2])}\n- {text}\n")
        stream.writelines(["## lookup:place\n", *(f"- {place}\n" for place in places)])


def measure(folder: Path, work: str, size: int, program: Sequence[str], flags: str) -> None:
    started = time.perf_counter()
    megabytes = run_logged([*program, *flags.split()], folder / f"{work}, {size}.log", {})
    print(f"| {work} | {size:,} | {time.perf_counter() - started:.1f} | {megabytes:.0f} |", flush=True)


def first_step_and_resume(folder: Path, name: str, size: int, flags: str) -> None:
    """Each whole command takes one step, saves and ends."""
    train = f"train {flags} {MODEL} {VOCABULARIES * ('-config' in flags)} -save_model {name}"
    measure(folder, f"First step, {name}", size, ONMTLITE, f"{train} -train_steps 1")
    measure(folder, f"Resume, {name}", size, ONMTLITE, f"{train} -train_steps 2 -train_from {name}_step_1.pt")


def main() -> None:
    arguments = parse_arguments()
    if not (arguments.data / "train.en").is_file():
        sys.exit(f"{arguments.data} holds no train.en; run tools/prepare_multi30k.py first.")
    (folder := arguments.folder.resolve()).mkdir(parents=True, exist_ok=True)
    print("| Whole command | Pairs, lines or examples | Seconds | Peak MB, with workers |\n|---|---|---|---|")
    for size in arguments.pairs if set(arguments.parts) - {"translate", "nlu"} else ():
        write_corpus(arguments.data, folder / str(size), size)
        files = f"-train_src {size}.en -train_tgt {size}.de {VOCABULARIES} -overwrite"
        if "preprocess" in arguments.parts:
            measure(folder, "preprocess", size, ONMTLITE, f"preprocess {files} -save_data {size}")
        if "peer" in arguments.parts and size <= arguments.peer_pairs:
            peer = [python_with("onmt-1.2.0", arguments.peer_venv), "-m", "onmt.bin.preprocess"]
            (folder / "peer").mkdir(exist_ok=True)
            # Two shards for each million, so that both cores have one.
            flags = f"{files} -num_threads 2 -shard_size 500000 -save_data peer/data"
            measure(folder, "onmt_preprocess 1.2.0", size, peer, flags)
            shutil.rmtree(folder / "peer")
        if "train" in arguments.parts:
            first_step_and_resume(folder, "prepared", size, f"-data {size}")
        if "corpora" in arguments.parts:
            block = f"data: {{made: {{path_src: {size}.en, path_tgt: {size}.de}}}}"
            (folder / "c.yaml").write_text(f"{block}\nsrc_vocab: vocab.en\ntgt_vocab: vocab.de\n")
            run_logged(
                [*ONMTLITE, "build_vocab", "-config", "c.yaml", "-overwrite"], folder / "vocab.log", {}
            )
            first_step_and_resume(folder, "data-block", size, "-config c.yaml")
    for size in arguments.lines if "translate" in arguments.parts else ():
        write_corpus(arguments.data, folder / str(size), size)
        search = "-beam_size 1 -min_length 8 -max_length 8 -batch_size 256"
        measure(folder, "translate", size, ONMTLITE, f"translate -model prepared -src {size}.en {search}")
    for size in arguments.examples if "nlu" in arguments.parts else ():
        write_nlu_data(arguments.data, folder / "nlu.md", size)
        (folder / "config.yml").write_text("language: en\n")
        measure(folder, "nlu train", size, ONMTLITE, "nlu train -u nlu.md --force --fixed-model-name m")
        measure(folder, "nlu parse", size, ONMTLITE, "nlu parse -m models/m --text hello")


if __name__ == "__main__":
    try:
        main()
    except RunFailed as error:
        sys.exit(str(error))
