"""Train one config file in onmtlite and in OpenNMT-py 3.5.1, and compare their validation perplexities.

Run it after tools/prepare_multi30k.py. Label smoothing is off, as OpenNMT-py would smooth that score too.
"""

import argparse
import re
import sys
from pathlib import Path

from benchmarking import corpus, toolkits
from benchmarking.measure import RunFailed
from benchmarking.workloads import WORKLOADS

PIECES = 4000
_SMALL = {"layers": 2, "hidden_size": 128, "word_vec_size": 128, "transformer_ff": 512, "batch_size": 1024}
MODELS = {"lstm": {}, "transformer": WORKLOADS["W1"].options | _SMALL | {"label_smoothing": 0}}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    add = parser.add_argument
    add("--data", type=Path, default=Path("data/multi30k"), help="Multi30k as raw text")
    add("--folder", type=Path, default=Path("runs/comparison"), help="for data, models and logs")
    add("--peer-venv", type=Path, default=Path("runs/peer-venv"), help="made if it is missing")
    add("--models", nargs="+", choices=MODELS, default=list(MODELS), help="lstm is OpenNMT's default")
    add("--steps", type=int, default=400, help="of each run")
    add("--threads", type=int, default=2, help="for both toolkits")
    add("--seed", type=int, default=1, help="for both toolkits")
    arguments = parser.parse_args()
    folder, raw, steps = arguments.folder.resolve(), arguments.data.resolve(), arguments.steps
    folder.mkdir(parents=True, exist_ok=True)
    corpus.write_encoded_data(raw, folder, PIECES)
    environment = {"OMP_NUM_THREADS": str(arguments.threads)}
    sides = {
        "onmtlite": toolkits.onmtlite(folder, environment),
        "OpenNMT-py": toolkits.opennmt(folder, environment | toolkits.TUNED_ALLOCATOR, arguments.peer_venv),
    }
    common = {
        "data": {
            name: {"path_src": str(raw / f"{split}.en"), "path_tgt": str(raw / f"{split}.de")}
            for name, split in (("multi30k", "train"), ("valid", "val"))
        },
        "transforms": ["sentencepiece"],
        "src_subword_model": "pieces.model",
        "tgt_subword_model": "pieces.model",
        "src_vocab": "vocab.txt",
        "share_vocab": True,
        "num_workers": 0,
        "bucket_size": 29000,
        "train_steps": steps,
        "valid_steps": steps,
        # The rate falls at the end. At SGD's full rate, the score depends mostly on the last few batches.
        "start_decay_steps": steps * 3 // 4,
        "decay_steps": max(steps // 20, 1),
        "seed": arguments.seed,
    }
    for model in arguments.models:
        config = common | MODELS[model] | {"valid_batch_size": MODELS[model].get("batch_size", 32)}
        scores = {}
        for name, toolkit in sides.items():
            log, _ = toolkit.run("train", f"{name}-{model}", config | {"save_model": f"{name}-{model}"})
            scores[name] = float(re.findall(r"Validation perplexity: (\S+)", log)[-1])
        print(f"{model}: {scores}, {scores['onmtlite'] / scores['OpenNMT-py'] - 1:+.1%}", flush=True)


if __name__ == "__main__":
    try:
        main()
    except RunFailed as error:
        sys.exit(str(error))
