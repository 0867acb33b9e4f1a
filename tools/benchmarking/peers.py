"""Installing the peers, each in an environment of its own with the torch that onmtlite has."""

import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

_FIND = "import importlib.util, sys; sys.exit(not importlib.util.find_spec(sys.argv[1]))"
# Each is installed without its pins, which name another torch, and then needs these.
_PEERS = {
    "onmt": (
        "OpenNMT-py==3.5.1",
        "configargparse ctranslate2 fasttext-wheel flask pyahocorasick pyonmttok>=1.37,<2 pyyaml rapidfuzz "
        "sacrebleu safetensors sentencepiece six spacy tensorboard waitress",
    ),
    "eole": (
        "eole==0.6.4",
        "aiohttp configargparse ctranslate2 fastapi httpx huggingface_hub jiwer pillow pyahocorasick "
        "pydantic pyonmttok>=1.38.1,<2 pyyaml rapidfuzz requests rich sacrebleu safetensors sentencepiece "
        "six tensorboard tokenizers torch-optimi uvicorn",
    ),
}


def python_with(module: str, venv: Path) -> str:
    """The environment's interpreter, after installing the peer there if it is missing."""
    python = venv.resolve() / "bin" / "python"
    if not python.exists():
        subprocess.run([sys.executable, "-m", "venv", venv], check=True)
    if subprocess.run([python, "-c", _FIND, module]).returncode:
        peer, needs = _PEERS[module]
        print(f"Installing {peer} into {venv}", flush=True)
        torch = f"torch=={version('torch').partition('+')[0]}"
        for packages in ([torch], needs.split(), ["--no-deps", peer]):
            subprocess.run([python, "-m", "pip", "install", "--quiet", *packages], check=True)
    return str(python)
