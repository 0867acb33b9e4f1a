"""Whisper in transformers. As a script, it fine-tunes with Seq2SeqTrainer and logs steps as onmtlite does."""

import argparse
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from transformers import (
    Seq2SeqTrainer,
    Seq2SeqTrainingArguments,
    TrainerCallback,
    WhisperForConditionalGeneration,
    WhisperProcessor,
)

from benchmarking.speech_data import RATE, read_clip, read_manifest

logger = logging.getLogger("peer")


class TransformersWhisper:
    def __init__(self, name: str, language: str | None) -> None:
        name, self._language = name.removeprefix("hf://"), language
        self.model: Any = WhisperForConditionalGeneration.from_pretrained(name, dtype=torch.float32).eval()
        self.processor: Any = WhisperProcessor.from_pretrained(name)

    def features(self, clips: Sequence[np.ndarray], **options: Any) -> Any:
        return self.processor(clips, sampling_rate=RATE, return_tensors="pt", **options)

    def clips(self, paths: Sequence[str], batch_size: int = 10) -> list[str]:
        batches = (paths[start : start + batch_size] for start in range(0, len(paths), batch_size))
        return [text for own in batches for text in self._texts(self.features([*map(read_clip, own)]))]

    def recording(self, path: str) -> list[str]:
        whole = {"truncation": False, "padding": "longest", "return_attention_mask": True}
        return self._texts(self.features([read_clip(path)], **whole), return_timestamps=True)

    @torch.inference_mode()
    def _texts(self, inputs: Any, **options: Any) -> list[str]:
        ids = self.model.generate(**inputs, language=self._language, **options)
        texts = self.processor.batch_decode(ids, skip_special_tokens=True, clean_up_tokenization_spaces=False)
        return [text.removeprefix(" ") for text in texts]


class _LogSteps(TrainerCallback):
    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        logger.info("Step %d/", state.global_step)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-train_from", required=True)
    parser.add_argument("-train_src", type=Path, required=True)
    parser.add_argument("-train_steps", type=int, required=True)
    parser.add_argument("-batch_size", type=int, required=True)
    arguments = parser.parse_args()
    logging.basicConfig(format="[%(asctime)s %(levelname)s] %(message)s")
    logger.setLevel(logging.INFO)
    whisper = TransformersWhisper(arguments.train_from, "en")
    tokenizer = whisper.processor.tokenizer
    tokenizer.set_prefix_tokens(language="en", task="transcribe")
    examples = [  # the features are made beforehand, which is not timed
        {
            "input_features": whisper.features([read_clip(row["file_name"])]).input_features[0],
            "labels": torch.tensor(tokenizer(f" {row['text']}").input_ids[1:]),
        }
        for row in read_manifest(arguments.train_src)[: arguments.train_steps * arguments.batch_size]
    ]

    def collate(batch: list[dict[str, torch.Tensor]]) -> dict[str, torch.Tensor]:
        labels = torch.nn.utils.rnn.pad_sequence([own["labels"] for own in batch], True, -100)
        return {"input_features": torch.stack([own["input_features"] for own in batch]), "labels": labels}

    settings = Seq2SeqTrainingArguments(
        "peer",
        max_steps=arguments.train_steps,
        per_device_train_batch_size=arguments.batch_size,
        learning_rate=1e-5,
        use_cpu=True,
        save_strategy="no",
        logging_strategy="no",
        report_to="none",
        disable_tqdm=True,
    )
    Seq2SeqTrainer(whisper.model.train(), settings, collate, examples, callbacks=[_LogSteps()]).train()


if __name__ == "__main__":
    main()
