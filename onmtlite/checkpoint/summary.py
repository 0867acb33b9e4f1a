"""What a checkpoint holds, as plain data."""

from collections import Counter
from typing import Any

from onmtlite.checkpoint.format import Checkpoint
from onmtlite.checkpoint.shortlist import Shortlist
from onmtlite.data.lexicon import Lexicon
from onmtlite.io.container import intact


def summarise(checkpoint: Checkpoint) -> dict[str, Any]:
    """It builds no model, so it needs none of the model's plug-ins, apart from transforms."""
    training, base, sizes = checkpoint.training, checkpoint.pretrained, Counter[str]()
    for name, weight in checkpoint.tensors("model.").items():
        sizes[name.partition(".")[0]] += weight.numel()
    with intact(checkpoint.path):
        return {
            "step": checkpoint.step,
            "minutes_trained": round(training["seconds"] / 60, 2) if "seconds" in training else None,
            "from_opennmt": checkpoint.is_imported,
            "base_model": {name: base[name] for name in ("name", "family", "license")} if base else None,
            "prompt": checkpoint.lexicon.prompt,
            "can_resume": bool(training),
            "has_shortlist": Shortlist.stored_in(checkpoint) is not None,
            "parameters": {"total": sizes.total(), **sizes},
            **summarise_lexicon(checkpoint.lexicon),
            "architecture": checkpoint.model_options,
            "optimizer": training.get("optimizer", {}),
            "training_options": training.get("options", {}),
            "given_options": training.get("given", {}),
            "validations": training.get("history", []),
            "best_saved": training.get("best_saved"),
        }


def summarise_lexicon(lexicon: Lexicon) -> dict[str, Any]:
    return {
        "source": lexicon.src.describe(),
        "target": lexicon.tgt.describe(),
        "shared_vocabulary": lexicon.shares_vocab,
    }
