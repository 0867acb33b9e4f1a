"""Installing the peers, each in an environment of its own with the torch that onmtlite has."""

import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

_FIND = "import importlib.util, sys; sys.exit(not importlib.util.find_spec(sys.argv[1]))"
_OLD_NEEDS = (
    "configargparse flask numpy pyonmttok<2 pyyaml requests sacrebleu sentencepiece six tensorboard tqdm"
)
# Each is installed without its pins, which name another torch, and then needs these. A name is the module,
# with the release after a dash where it is not the latest.
_PEERS = {
    "onmt": (
        "OpenNMT-py==3.5.1",
        "configargparse ctranslate2 fasttext-wheel flask pyahocorasick pyonmttok>=1.37,<2 pyyaml rapidfuzz "
        "sacrebleu safetensors sentencepiece six spacy tensorboard waitress",
    ),
    "onmt-2.3.0": ("OpenNMT-py==2.3.0 torchtext==0.5.0", _OLD_NEEDS),
    "onmt-1.2.0": ("OpenNMT-py==1.2.0 torchtext==0.4.0", _OLD_NEEDS),
    "eole": (
        "eole==0.6.4",
        "aiohttp configargparse ctranslate2 fastapi httpx huggingface_hub jiwer pillow pyahocorasick "
        "pydantic pyonmttok>=1.38.1,<2 pyyaml rapidfuzz requests rich sacrebleu safetensors sentencepiece "
        "six tensorboard tokenizers torch-optimi uvicorn",
    ),
}


def python_with(name: str, venv: Path) -> str:
    """The environment's interpreter, after installing the peer there if it is missing."""
    python = venv.resolve() / "bin" / "python"
    if not python.exists():
        subprocess.run([sys.executable, "-m", "venv", venv], check=True)
    if subprocess.run([python, "-c", _FIND, name.partition("-")[0]]).returncode:
        peer, needs = _PEERS[name]
        print(f"Installing {peer} into {venv}", flush=True)
        torch = f"torch=={version('torch').partition('+')[0]}"
        for packages in ([torch], needs.split(), ["--no-deps", *peer.split()]):
            subprocess.run([python, "-m", "pip", "install", "--quiet", *packages], check=True)
    return str(python)
