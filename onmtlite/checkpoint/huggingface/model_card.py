"""The README.md of an exported model, with the metadata that the Hub reads."""

from pathlib import PurePath
from typing import Any

import yaml

from onmtlite import __version__
from onmtlite.checkpoint.format import Checkpoint
from onmtlite.checkpoint.huggingface.family import Family
from onmtlite.io.hub import hub_parts

_USE = """\
```python
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer{imports}

folder = "."  # this model's folder, or its name on the Hub
tokenizer = AutoTokenizer.from_pretrained(folder)
{loading}
inputs = tokenizer([{prefix}"Your text."], return_tensors="pt")
print(tokenizer.batch_decode(model.generate(**inputs), skip_special_tokens=True))
```"""
_ADAPTER_LOADING = """\
config = PeftConfig.from_pretrained(folder)
base = AutoModelForSeq2SeqLM.from_pretrained(config.base_model_name_or_path, revision=config.revision)
base.resize_token_embeddings({rows})
base.generation_config = GenerationConfig.from_pretrained(folder)
model = PeftModel.from_pretrained(base, folder)"""


def model_card(checkpoint: Checkpoint, family: Family, is_adapter: bool = False) -> str:
    """It names no path and quotes no data, as it may be published."""
    pretrained, training = checkpoint.pretrained, checkpoint.training
    repo_id, revision = hub_parts(name := pretrained.get("name", "")) or (None, None)
    base = repo_id or PurePath(name).name
    metadata = {
        "library_name": "peft" if is_adapter else "transformers",
        "base_model": repo_id,
        "license": pretrained.get("license"),
        "tags": ["onmtlite", "text2text-generation"],
    }
    sizes = training.get("data_sizes") or {}
    facts = {
        "Architecture": family.class_name,
        "Base model": f"{base} (revision {revision})" if revision else base or "none; trained from scratch",
        "Licence of the base model": base
        and (pretrained.get("license") or "not stated; check before sharing"),
        "Source prefix": checkpoint.lexicon.prompt.get("src_prefix"),
        "Source language": checkpoint.lexicon.prompt.get("src_lang"),
        "Target language": checkpoint.lexicon.prompt.get("tgt_lang"),
        "LoRA rank": checkpoint.model_options.get("lora_rank"),
        "Training examples": sizes.get("train"),
        "Validation examples": sizes.get("valid"),
        "Training steps": checkpoint.step,
        "Minutes trained": training.get("seconds", 0) / 60,
    }
    rows = {name: value for name, value in facts.items() if value}
    rows |= {f"Validation {metric}": score for metric, score in (training.get("scores") or {}).items()}
    header = yaml.safe_dump({key: value for key, value in metadata.items() if value}, sort_keys=False)
    title = f"{_cell(base)}, fine-tuned" if base and checkpoint.step else _cell(base or family.class_name)
    table = "".join(f"| {name} | {_cell(value)} |\n" for name, value in rows.items())
    return (
        f"---\n{header}---\n\n# {title}\n\nExported by onmtlite {__version__}.\n\n"
        f"| Property | Value |\n|---|---|\n{table}\n## Use\n\n{_example(checkpoint, is_adapter)}\n"
    )


def _example(checkpoint: Checkpoint, is_adapter: bool) -> str:
    step = checkpoint.lexicon.src.tokenizer.pretrained
    words = [*step.frame[0], step.prefix] if step and step.reads_typed_tags else [step.prefix] if step else []
    prefix = "".join(f"{word.removesuffix(' ')} " for word in words if word)
    return _USE.format(
        imports=", GenerationConfig\nfrom peft import PeftConfig, PeftModel" if is_adapter else "",
        loading=_ADAPTER_LOADING.format(rows=len(checkpoint.lexicon.tgt.vocab))
        if is_adapter
        else "model = AutoModelForSeq2SeqLM.from_pretrained(folder)",
        prefix=f"{prefix!r} + " if prefix else "",
    )


def _cell(value: Any) -> str:
    """Text stays text, whatever Markdown or HTML it spells."""
    if isinstance(value, int | float):
        return f"{value:,}" if isinstance(value, int) else f"{value:,.2f}"
    return "".join(f"&#{ord(own)};" if own in "\\`*_[]<>|&!~$\r\n" else own for own in str(value))
