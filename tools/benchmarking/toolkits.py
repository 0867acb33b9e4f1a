"""How each toolkit is called, and how a workload is put in its terms."""

import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from .measure import run_logged
from .peers import python_with

Config = dict[str, Any]

# Keeps freed memory in the process, which spares page faults at the price of a higher peak.
TUNED_ALLOCATOR = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": "4000000000"}
_PEER_ENVIRONMENT = {
    "TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD": "1",
    "HF_HUB_OFFLINE": "1",
}  # checkpoints are pickles
_GPU_LOADER = {"num_workers": 3, "bucket_size": 38000}  # a bucket is about one worker's share of the corpus
_SAMPLING = {"nbest": 64, "alpha": 0.1}

# The options that each of these adds to a workload.
VARIANTS: dict[str, Config] = {
    "onmtlite": {},
    "onmtlite-compile": {"compile": True},
    "onmtlite-graphs": {"cuda_graphs": True},
    "onmtlite-compile-graphs": {"compile": True, "cuda_graphs": True},
    "onmtlite-sampling": {
        "data": {"multi30k": {"path_src": "raw.en", "path_tgt": "raw.de"}},
        "src_vocab": "vocab.txt",
        "share_vocab": True,
        "transforms": ["sentencepiece"],
        "src_subword_model": "pieces.model",
        **{f"{side}_subword_{name}": value for side in ("src", "tgt") for name, value in _SAMPLING.items()},
    },
    "onmtlite-ctranslate2": {"engine": "ctranslate2"},
    "onmtlite-shortlist": {"engine": "ctranslate2", "shortlist": True},
    "earlier": {},  # onmtlite in another checkout
    "OpenNMT-py": {},
    "Eole": {},
    "Eole-amp": {"use_amp": True},
    "Eole-compile": {"torch_compile": True},
    "CTranslate2": {},
}


@dataclass(frozen=True)
class Toolkit:
    program: Callable[[str], list[str]]  # the command line of a command such as train
    folder: Path
    environment: dict[str, str]
    training_config: Callable[[Config, str], Config] = field(default=lambda options, corpus: options)

    def run(self, command: str, name: str, config: Config) -> tuple[str, float]:
        """Return the log and the peak memory. NAME.yaml and NAME.log stay in the folder."""
        (self.folder / f"{name}.yaml").write_text(yaml.safe_dump(config))
        log = self.folder / f"{name}.log"
        peak = run_logged([*self.program(command), "-config", f"{name}.yaml"], log, self.environment)
        return log.read_text("utf-8"), peak


def onmtlite(folder: Path, environment: dict[str, str]) -> Toolkit:
    return Toolkit(
        lambda command: [sys.executable, "-m", "onmtlite", command],
        folder,
        environment,
        lambda options, corpus: {"data": f"prepared-{corpus}"} | options,
    )


def ctranslate2(folder: Path, environment: dict[str, str]) -> Toolkit:
    script = Path(__file__).resolve().with_name("direct.py")
    return Toolkit(lambda command: [sys.executable, str(script)], folder, environment)


def transformers(folder: Path, environment: dict[str, str]) -> Toolkit:
    script = Path(__file__).resolve().with_name("transformers_peer.py")
    return Toolkit(lambda command: [sys.executable, str(script), command], folder, environment)


def opennmt(folder: Path, environment: dict[str, str], venv: Path) -> Toolkit:
    python = python_with("onmt", venv)
    return Toolkit(
        lambda command: [python, "-m", f"onmt.bin.{command}"],
        folder,
        environment | _PEER_ENVIRONMENT,
        opennmt_config,
    )


def eole(folder: Path, environment: dict[str, str], venv: Path) -> Toolkit:
    python = python_with("eole", venv)
    return Toolkit(
        lambda command: [python, "-m", "eole.bin.main", command],
        folder,
        environment | _PEER_ENVIRONMENT,
        eole_config,
    )


def _corpus(corpus: str) -> Config:
    paths = {"path_src": f"{corpus}.en", "path_tgt": f"{corpus}.de"}
    return {"data": {"multi30k": paths}, "src_vocab": "vocab.txt", "share_vocab": True}


def _loader(options: Config) -> Config:
    return _GPU_LOADER if "gpu_ranks" in options else {"num_workers": 0, "bucket_size": 29000}


def opennmt_config(options: Config, corpus: str) -> Config:
    config = _corpus(corpus) | _loader(options) | options
    if options.get("model_dtype") == "bf16":  # it has no bf16, and its fused Adam needs NVIDIA's apex
        on_gpu = {"model_dtype": "fp16", "self_attn_type": "scaled-dot-flash"}
        config |= on_gpu if "gpu_ranks" in options else {"model_dtype": "fp32"}
    return config


def eole_config(options: Config, corpus: str) -> Config:
    """Eole nests its options, and has renamed some."""
    training = _loader(options) | options
    general = {name: training.pop(name) for name in ("seed", "report_every")}
    model = {"architecture": "rnn", "layers": 2, "hidden_size": 500, "embeddings": {"word_vec_size": 500}}
    if training.pop("encoder_type", None) == "transformer":
        same = "layers hidden_size heads transformer_ff share_embeddings share_decoder_embeddings"
        model = {name: training.pop(name) for name in same.split()}
        model["architecture"] = training.pop("decoder_type")
        model["embeddings"] = {
            "word_vec_size": training.pop("word_vec_size"),
            "position_encoding_type": "SinusoidalInterleaved",
        }
        for name in ("position_encoding", "self_attn_type", "param_init", "param_init_glorot"):
            del training[name]
        training |= {"param_init_method": "xavier_uniform", "self_attn_backend": "pytorch"}
    training["model_path"] = training.pop("save_model")
    training["compute_dtype"] = training.pop("model_dtype", "fp32")
    training["log_attention_entropy"] = False  # on by default, and slow
    if training["compute_dtype"] == "bf16":  # all in bf16, which also brings torch-optimi's fused Adam
        training = {"use_amp": False, "batch_size_multiple": 8} | training
    return _corpus(corpus) | general | {"model": model, "training": training}
