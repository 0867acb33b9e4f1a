"""How onmtlite and its peer are installed and called."""

import subprocess
import sys
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path
from typing import Any

# OpenNMT-py pins an old torch. It is installed without its pins, so that both toolkits use the same one.
_PEER = "OpenNMT-py==3.5.1"
_PEER_NEEDS = (
    "configargparse ctranslate2 fasttext-wheel flask pyahocorasick pyonmttok>=1.37,<2 pyyaml rapidfuzz "
    "sacrebleu safetensors sentencepiece six spacy tensorboard waitress"
)


@dataclass(frozen=True)
class Toolkit:
    name: str
    commands: dict[str, list[str]]
    data_options: dict[str, Any]  # how its train command finds the encoded corpus
    environment: dict[str, str] = field(default_factory=dict)


def onmtlite(folder: Path) -> Toolkit:
    program = [sys.executable, "-m", "onmtlite"]
    flags = (
        "-train_src train.en -train_tgt train.de -src_vocab vocab.txt -share_vocab -save_data prepared "
        "-src_seq_length 200 -tgt_seq_length 200 -overwrite"
    )
    subprocess.run([*program, "preprocess", *flags.split()], cwd=folder, check=True)
    commands = {command: [*program, command] for command in ("train", "translate")}
    return Toolkit("onmtlite", commands, {"data": "prepared"})


def opennmt(venv: Path) -> Toolkit:
    programs = venv.resolve() / "bin"
    if not (programs / "onmt_train").exists():
        print(f"Installing {_PEER} into {venv}", flush=True)
        subprocess.run([sys.executable, "-m", "venv", venv], check=True)
        torch = f"torch=={version('torch').partition('+')[0]}"
        for packages in ([torch], _PEER_NEEDS.split(), ["--no-deps", _PEER]):
            subprocess.run([programs / "python", "-m", "pip", "install", "--quiet", *packages], check=True)
    return Toolkit(
        "OpenNMT-py",
        {command: [str(programs / f"onmt_{command}")] for command in ("train", "translate")},
        {
            "data": {"multi30k": {"path_src": "train.en", "path_tgt": "train.de"}},
            "src_vocab": "vocab.txt",
            "share_vocab": True,
            "num_workers": 0,
            "bucket_size": 29000,
        },
        {"TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD": "1"},  # its checkpoints are pickles
    )
