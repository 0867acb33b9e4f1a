"""Decode a file of pieces by calling CTranslate2 directly, with one single-threaded worker a core or GPU."""

import argparse
import os
import time
from pathlib import Path

import ctranslate2
import yaml


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-config", type=Path, required=True, help="options under translate.py's names")
    options = yaml.safe_load(parser.parse_args().config.read_text())
    translator = ctranslate2.Translator(
        options["model"],
        device="cuda" if "gpu" in options else "cpu",
        compute_type=options.get("compute_type", "float32"),
        inter_threads=1 if "gpu" in options else int(os.environ["OMP_NUM_THREADS"]),
        intra_threads=1,
    )
    with open(options["src"], encoding="utf-8") as lines:
        sources = [line.split() for line in lines]
    started = time.perf_counter()
    results = translator.translate_batch(
        sources,
        beam_size=options["beam_size"],
        max_batch_size=options["batch_size"],
        min_decoding_length=options["min_length"],
        max_decoding_length=options["max_length"],
    )
    seconds = time.perf_counter() - started
    outputs = [result.hypotheses[0] for result in results]
    Path(options["output"]).write_text("".join(f"{' '.join(tokens)}\n" for tokens in outputs), "utf-8")
    print(f"Tokens per second: {sum(map(len, outputs)) / seconds:.1f}")


if __name__ == "__main__":
    main()
