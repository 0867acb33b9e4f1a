"""What the toolkits are asked to do, in the option names that onmtlite and OpenNMT-py share."""

from dataclasses import dataclass
from typing import Any

FORCED_LENGTH = 15
REPORTS = 4  # in a training run; the first is the warm-up


@dataclass(frozen=True)
class Workload:
    name: str
    options: dict[str, Any]
    toolkits: tuple[str, ...]  # those that run unless others are chosen
    steps: int = 0  # of training; without any, it decodes
    corpus: str = "train"
    also_suits: tuple[str, ...] = ()
    model: str = "W1"  # the workload with whose last checkpoint it decodes

    @property
    def on_gpu(self) -> bool:
        return "gpu_ranks" in self.options or "gpu" in self.options


_TRANSFORMER = {
    "encoder_type": "transformer",
    "decoder_type": "transformer",
    "layers": 3,
    "hidden_size": 256,
    "word_vec_size": 256,
    "heads": 4,
    "transformer_ff": 1024,
    "position_encoding": True,
    "share_embeddings": True,
    "share_decoder_embeddings": True,
    "self_attn_type": "scaled-dot",
    "dropout": [0.1],
    "attention_dropout": [0.1],
    "label_smoothing": 0.1,
    "param_init": 0,
    "param_init_glorot": True,
    "optim": "adam",
    "adam_beta2": 0.98,
    "decay_method": "noam",
    "learning_rate": 0.3,
    "warmup_steps": 100,
    "max_grad_norm": 0,
    "batch_type": "tokens",
    "batch_size": 2048,
    "normalization": "tokens",
}
# A barely trained model does not stop reliably, so the length is forced and both do the same work.
_DECODING = {
    "src": "test2016.en",
    "batch_size": 32,
    "min_length": FORCED_LENGTH,
    "max_length": FORCED_LENGTH,
    "max_length_ratio": 0,
    "report_time": True,
}
_BASE = _TRANSFORMER | {
    "layers": 6,
    "hidden_size": 512,
    "word_vec_size": 512,
    "heads": 8,
    "transformer_ff": 2048,
    "learning_rate": 2,
    "warmup_steps": 4000,
    "batch_size": 25000,
    "model_dtype": "bf16",
    "world_size": 1,
    "gpu_ranks": [0],
}
# The preset's own shape is repeated for counting its arithmetic.
_TINY = {
    "preset": "tiny",
    "model_dtype": "auto",
    "encoder_type": "transformer",
    "enc_layers": 3,
    "dec_layers": 2,
    "hidden_size": 128,
    "transformer_ff": 512,
}
_TRAINERS = ("onmtlite", "OpenNMT-py", "Eole")
_OTHER_WAYS = ("onmtlite-compile", "onmtlite-graphs")
_FLOAT32 = ("onmtlite", "OpenNMT-py", "CTranslate2")
_INT8 = ("onmtlite", "onmtlite-ctranslate2", "onmtlite-shortlist", "CTranslate2")
WORKLOADS = {
    workload.name: workload
    for workload in (
        Workload("W1", _TRANSFORMER, ("onmtlite-sampling", *_TRAINERS), steps=20, also_suits=_OTHER_WAYS),
        Workload("W1-bf16", _TRANSFORMER | {"model_dtype": "bf16"}, _TRAINERS, steps=20),
        Workload("W2", {}, _TRAINERS, steps=20, also_suits=_OTHER_WAYS),
        Workload("W2-bf16", {"model_dtype": "bf16"}, _TRAINERS, steps=20),
        Workload("W3", _DECODING | {"beam_size": 5}, _FLOAT32),
        Workload("W3-greedy", _DECODING | {"beam_size": 1}, _FLOAT32),
        Workload("W3-int8", _DECODING | {"beam_size": 5, "compute_type": "int8"}, _INT8),
        Workload("W3-int8-greedy", _DECODING | {"beam_size": 1, "compute_type": "int8"}, _INT8),
        Workload("W4", _TINY, ("onmtlite",), steps=60, corpus="raw", also_suits=("onmtlite-compile",)),
        Workload("W4-fp32", _TINY | {"model_dtype": "fp32"}, ("onmtlite",), steps=60, corpus="raw"),
        Workload(
            "G1",
            _BASE,
            (*_TRAINERS, "onmtlite-graphs", "onmtlite-compile-graphs"),
            steps=400,
            corpus="joined",
            also_suits=("onmtlite-compile", "Eole-amp", "Eole-compile"),
        ),
        Workload(
            "G2",
            _DECODING | {"beam_size": 5, "compute_type": "float16", "gpu": 0},
            ("onmtlite", "onmtlite-graphs", "CTranslate2"),
            model="G1",
        ),
    )
}
