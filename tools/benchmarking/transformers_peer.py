"""Translate or fine-tune with transformers, with onmtlite's option names and log lines."""

import argparse
import logging
import time
from pathlib import Path
from typing import Any

import torch
import yaml
from transformers import (
    AutoModelForSeq2SeqLM,
    AutoTokenizer,
    DataCollatorForSeq2Seq,
    Seq2SeqTrainer,
    Seq2SeqTrainingArguments,
    TrainerCallback,
)
from transformers.trainer_pt_utils import get_length_grouped_indices

logger = logging.getLogger("peer")

Config = dict[str, Any]
SORTED_TOGETHER = 50  # batches, as the Trainer groups any corpus that is not tiny
_WARM_UP_SHARE = 0.05


def load_tokenizer(name: str, options: Config) -> Any:
    languages = {key: options[key] for key in ("src_lang", "tgt_lang") if key in options}
    return AutoTokenizer.from_pretrained(name.removeprefix("hf://"), **languages)


def load(name: str, options: Config) -> tuple[Any, Any]:
    model = AutoModelForSeq2SeqLM.from_pretrained(name.removeprefix("hf://"), dtype=torch.float32)
    tokenizer = load_tokenizer(name, options)
    if "tgt_lang" in options:
        model.generation_config.forced_bos_token_id = tokenizer(text_target="a").input_ids[0]
    return model, tokenizer


def read_lines(path: str, prefix: str = "") -> list[str]:
    lines = Path(path).read_bytes().decode().removesuffix("\n").split("\n")
    return [f"{prefix} {line}" for line in lines] if prefix else lines


def translate(options: Config) -> None:
    """In batches of similar lengths."""
    model, tokenizer = load(options["model"], options)
    lines = read_lines(options["src"], options.get("src_prefix", ""))
    search = {"num_beams": options["beam_size"], "max_new_tokens": options["max_length"], "max_length": None}
    started, outputs, tokens = time.perf_counter(), [""] * len(lines), 0
    sources = tokenizer(lines).input_ids
    ranked = sorted(range(len(lines)), key=lambda number: len(sources[number]))
    for start in range(0, len(ranked), options["batch_size"]):
        numbers = ranked[start : start + options["batch_size"]]
        batch = tokenizer.pad({"input_ids": [sources[number] for number in numbers]}, return_tensors="pt")
        with torch.inference_mode():
            generated = model.generate(**batch, **search)[:, 1:]
        for number, ids in zip(numbers, generated.tolist(), strict=True):
            outputs[number] = tokenizer.decode(ids, skip_special_tokens=True)
            tokens += [*ids, tokenizer.eos_token_id].index(tokenizer.eos_token_id)
    logger.info("Tokens per second: %.1f", tokens / (time.perf_counter() - started))
    one_line = str.maketrans("\r\n", "  ")
    Path(options["output"]).write_text("".join(f"{text.translate(one_line)}\n" for text in outputs), "utf-8")


class Progress(TrainerCallback):
    """Logs the speed, and ends a timed run."""

    def __init__(self, options: Config) -> None:
        self.options, self.tokens = options, 0
        self.started = self.reported = time.perf_counter()

    def share_done(self, step: int) -> float:
        if minutes := self.options.get("train_minutes"):
            return (time.perf_counter() - self.started) / (60 * minutes)
        return step / self.options["train_steps"]

    def rate_factor(self, step: int) -> float:
        """Linear warm-up and decay, by the clock if the run is timed."""
        done = self.share_done(step)
        return max(0.0, min(done / _WARM_UP_SHARE, (1 - done) / (1 - _WARM_UP_SHARE)))

    def on_train_begin(self, *_: Any, **__: Any) -> None:
        logger.info("Start training")
        self.started = self.reported = time.perf_counter()

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if state.global_step % self.options["report_every"] == 0:
            now = time.perf_counter()
            logger.info("Step %d; 0/%.0f tok/s", state.global_step, self.tokens / (now - self.reported))
            self.tokens, self.reported = 0, now
        control.should_training_stop = self.share_done(state.global_step) >= 1


def train(options: Config) -> None:
    model, tokenizer = load(options["train_from"], options)
    lines = read_lines(options["train_src"], options.get("src_prefix", ""))
    sources = tokenizer(lines, truncation=True, max_length=options["src_seq_length_trunc"]).input_ids
    targets = tokenizer(text_target=read_lines(options["train_tgt"])).input_ids
    pairs = [
        {"input_ids": source, "labels": target}
        for source, target in zip(sources, targets, strict=True)
        if len(target) <= options["tgt_seq_length"]
    ]
    progress, lengths = Progress(options), [len(pair["input_ids"]) for pair in pairs]

    class ByLength(torch.utils.data.Sampler):
        def __len__(self) -> int:
            return len(pairs)

        def __iter__(self) -> Any:
            return iter(get_length_grouped_indices(lengths, options["batch_size"], SORTED_TOGETHER))

    class Trainer(Seq2SeqTrainer):
        def _get_train_sampler(self, *_: Any) -> ByLength:
            return ByLength()

        def training_step(self, model: Any, inputs: Any, *rest: Any) -> Any:
            progress.tokens += int((inputs["labels"] >= 0).sum())
            return super().training_step(model, inputs, *rest)

    arguments = Seq2SeqTrainingArguments(
        options["save_model"],
        max_steps=options.get("train_steps", 10**8),
        per_device_train_batch_size=options["batch_size"],
        bf16=options["model_dtype"] == "bf16",
        seed=options["seed"],
        use_cpu=True,
        save_strategy="no",
        logging_strategy="no",
        report_to="none",
        disable_tqdm=True,
    )
    optimizer = torch.optim.AdamW(model.parameters(), options["learning_rate"], weight_decay=0, fused=True)
    trainer = Trainer(
        model,
        arguments,
        DataCollatorForSeq2Seq(tokenizer, model),
        pairs,
        processing_class=tokenizer,
        callbacks=[progress],
        optimizers=(optimizer, torch.optim.lr_scheduler.LambdaLR(optimizer, progress.rate_factor)),
    )
    trainer.train()
    trainer.save_model()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command", choices=["translate", "train"])
    parser.add_argument("-config", type=Path, required=True)
    arguments = parser.parse_args()
    logging.basicConfig(format="[%(asctime)s %(levelname)s] %(message)s")
    logger.setLevel(logging.INFO)
    {"translate": translate, "train": train}[arguments.command](yaml.safe_load(arguments.config.read_text()))


if __name__ == "__main__":
    main()
