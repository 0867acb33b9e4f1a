"""The README.md of an exported model, with the metadata that the Hub reads."""

from pathlib import PurePath
from typing import Any

import yaml

from onmtlite import __version__
from onmtlite.checkpoint.format import Checkpoint
from onmtlite.checkpoint.huggingface.family import Family
from onmtlite.data.lexicon import Lexicon
from onmtlite.data.media.whisper import WhisperSource
from onmtlite.io.hub import hub_parts

_USE = """\
```python
{imports}

folder = "."  # this model's folder, or its name on the Hub
tokenizer = AutoTokenizer.from_pretrained(folder)
{loading}
inputs = tokenizer([{prefix}"Your text."], return_tensors="pt")
print(tokenizer.batch_decode(model.generate(**inputs), skip_special_tokens=True))
```"""
_USE_FOR_SPEECH = """\
```python
import soundfile
{imports}

folder = "."  # this model's folder, or its name on the Hub
processor = AutoProcessor.from_pretrained(folder)
{loading}
samples, rate = soundfile.read("clip.wav")  # mono, at 16 kHz
inputs = processor(samples, sampling_rate=rate, return_tensors="pt")
print(processor.batch_decode(model.generate(**inputs), skip_special_tokens=True))
```"""
_ADAPTER_LOADING = """\
config = PeftConfig.from_pretrained(folder)
base = AutoModelForSeq2SeqLM.from_pretrained(config.base_model_name_or_path, revision=config.revision)
{resizing}base.generation_config = GenerationConfig.from_pretrained(folder)
model = PeftModel.from_pretrained(base, folder)"""
# transformers 5 ties T5's output layer when it resizes, whatever the weights were.
_UNTYING = "base.lm_head = copy.deepcopy(base.lm_head)  # it is not tied to the embedding\n"


def model_card(
    checkpoint: Checkpoint, family: Family, is_adapter: bool = False, is_resized: bool = False
) -> str:
    """It names no path and quotes no data, as it may be published."""
    pretrained, training = checkpoint.pretrained, checkpoint.training or checkpoint.summary
    repo_id, revision = hub_parts(name := pretrained.get("name", "")) or (None, None)
    base = repo_id or PurePath(name).name
    metadata = {
        "library_name": "peft" if is_adapter else "transformers",
        "base_model": repo_id,
        "license": pretrained.get("license"),
        "tags": ["onmtlite", "text2text-generation" if family.reads_text else "automatic-speech-recognition"],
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
        "Task": checkpoint.lexicon.prompt.get("task"),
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
    example = _example(checkpoint, is_adapter, is_resized)
    if advice := padding_advice(checkpoint.lexicon):
        example = f"{advice}\n\n{example}"
    return (
        f"---\n{header}---\n\n# {title}\n\nExported by onmtlite {__version__}.\n\n"
        f"| Property | Value |\n|---|---|\n{table}\n## Use\n\n{example}\n"
    )


def padding_advice(lexicon: Lexicon) -> str:
    """For a Whisper model that does not suit other engines."""
    if not isinstance(source := lexicon.src, WhisperSource) or source.pads_to_window:
        return ""
    return (
        f"This model was fine-tuned on clips with {source.options.audio_padding:g} seconds of padding. "
        f"transformers and faster-whisper pad every clip to {source.window_seconds:g} seconds, so there it "
        "can make more errors. For those, fine-tune it further with -audio_padding 30."
    )


def _example(checkpoint: Checkpoint, is_adapter: bool, is_resized: bool) -> str:
    step, words = checkpoint.lexicon.src.tokenizer.pretrained, []
    if step:
        words = [*step.frame[0], step.prefix] if step.reads_typed_tags else [step.prefix]
    prefix = "".join(f"{word.removesuffix(' ')} " for word in words if word)
    imports = "from transformers import AutoModelForSeq2SeqLM, AutoTokenizer"
    loading, resizing = "model = AutoModelForSeq2SeqLM.from_pretrained(folder)", ""
    if is_resized:
        resizing = f"base.resize_token_embeddings({len(checkpoint.lexicon.tgt.vocab)})\n"
        if not checkpoint.model_options["share_decoder_embeddings"]:
            imports, resizing = f"import copy\n{imports}", resizing + _UNTYING
    if is_adapter:
        imports += ", GenerationConfig\nfrom peft import PeftConfig, PeftModel"
        loading = _ADAPTER_LOADING.format(resizing=resizing)
    if not checkpoint.lexicon.src.is_text:
        example = _USE_FOR_SPEECH.format(imports=imports, loading=loading)
        return example.replace("Seq2SeqLM", "SpeechSeq2Seq").replace("AutoTokenizer", "AutoProcessor")
    return _USE.format(imports=imports, loading=loading, prefix=f"{prefix!r} + " if prefix else "")


def _cell(value: Any) -> str:
    """Text stays text, whatever Markdown or HTML it spells."""
    if isinstance(value, int | float):
        return f"{value:,}" if isinstance(value, int) else f"{value:,.2f}"
    return "".join(f"&#{ord(own)};" if own in "\\`*_[]<>|&!~$\r\n" else own for own in str(value))
