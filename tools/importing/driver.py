"""Runs inside an OpenNMT-py environment, so that many commands pay for its imports once.

`driver.py flags` prints every flag with its default. `driver.py run` takes a JSON list of command lines
on standard input. `driver.py shrink A B ...` copies checkpoint A to B, without most of its bulk.
"""

import importlib
import json
import logging
import sys
import warnings
from functools import partial
from importlib.util import find_spec
from typing import Any

import torch

COMMANDS = ("preprocess", "build_vocab", "train", "translate")


def flags_of(command: str) -> dict[str, Any]:
    parser = importlib.import_module(f"onmt.bin.{command}")._get_parser()
    return {
        action.dest: {
            "flags": action.option_strings,
            "default": action.default,
            "nargs": action.nargs,
            "choices": list(action.choices) if action.choices else None,
        }
        for action in parser._actions
        if action.dest != "help"
    }


def repair_translation() -> None:
    """3.5.1 cannot translate with its own copy models or safetensors files. No arithmetic changes here."""
    models: Any = importlib.import_module("onmt.models.model")
    if not hasattr(models, "glob"):  # an earlier release
        return
    load = models.BaseModel.load_state_dict

    def load_with_generator(model: Any, checkpoint: dict[str, Any], **options: Any) -> None:
        generator = {f"generator.{name}": weight for name, weight in checkpoint["generator"].items()}
        load(model, {"model": {**checkpoint["model"], **generator}, "generator": None}, **options)

    models.BaseModel.load_state_dict = load_with_generator
    models.glob = lambda shards: [shards.replace(".*.", ".")]
    engine: Any = importlib.import_module("onmt.inference_engine")
    engine.build_dynamic_dataset_iter = partial(engine.build_dynamic_dataset_iter, copy=True)


def shrink(path: str, copy: str) -> None:
    """Keeps 40 of the 5000 positions and no moments. 1.x gets the format of torch before 1.6."""
    checkpoint = torch.load(path, weights_only=False)
    checkpoint["optim"]["optimizer"]["state"] = {}
    for name, weight in checkpoint.get("model", {}).items():
        if name.endswith(".pe.pe"):
            checkpoint["model"][name] = weight[:40].clone()
    torch.save(checkpoint, copy, _use_new_zipfile_serialization=not find_spec("onmt.bin.preprocess"))


def run(command: str, *arguments: str) -> None:
    sys.argv = [command, *arguments]
    importlib.import_module(f"onmt.bin.{command}").main()
    logging.getLogger().handlers.clear()  # or the next command would log into this one's file too


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    if sys.argv[1] == "flags":
        present = [command for command in COMMANDS if find_spec(f"onmt.bin.{command}")]
        print(json.dumps({command: flags_of(command) for command in present}))
    elif sys.argv[1] == "shrink":
        for path, copy in zip(sys.argv[2::2], sys.argv[3::2], strict=True):
            shrink(path, copy)
    else:
        repair_translation()
        for command_line in json.load(sys.stdin):
            run(*command_line)
