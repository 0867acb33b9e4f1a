"""What both toolkits are asked to do. They get the same options, under the same names."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import sentencepiece

FORCED_LENGTH = 15
PIECES = 8000


@dataclass(frozen=True)
class Workload:
    name: str
    command: str
    options: dict[str, Any]
    model_from: str | None = None  # the workload whose last checkpoint it decodes with


_TRAINING = {"seed": 1, "report_every": 10}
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
WORKLOADS = {
    workload.name: workload
    for workload in (
        Workload("W1", "train", _TRAINING | _TRANSFORMER | {"train_steps": 40}),
        Workload("W2", "train", _TRAINING | {"train_steps": 40}),
        Workload("W3", "translate", _DECODING | {"beam_size": 5}, model_from="W1"),
        Workload("W3-greedy", "translate", _DECODING | {"beam_size": 1}, model_from="W1"),
    )
}


def write_encoded_data(raw: Path, folder: Path) -> None:
    """Multi30k in joint BPE pieces, so that neither toolkit is timed on tokenising."""
    prefix = folder / "pieces"
    sentencepiece.SentencePieceTrainer.train(
        input=[str(raw / "train.en"), str(raw / "train.de")],
        model_prefix=str(prefix),
        model_type="bpe",
        vocab_size=PIECES,
        character_coverage=1.0,
        minloglevel=2,
    )
    model = sentencepiece.SentencePieceProcessor(model_file=f"{prefix}.model")
    for name in ("train.en", "train.de", "test2016.en"):
        encoded = model.encode((raw / name).read_text("utf-8").rstrip("\n").split("\n"), out_type=str)
        (folder / name).write_text("".join(f"{' '.join(pieces)}\n" for pieces in encoded), "utf-8")
    counted = (f"{model.id_to_piece(index)}\t{PIECES - index}\n" for index in range(3, PIECES))
    (folder / "vocab.txt").write_text("".join(counted), "utf-8")
