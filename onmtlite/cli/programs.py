"""The programs that OpenNMT-py installs, such as `onmt_train`. Each is one of our commands."""

import sys
from functools import partial

from onmtlite.cli.main import main


def _run(command: str) -> int:
    return main([command, *sys.argv[1:]])


def server() -> int:
    """Without a model or a list of them, it reads the list where OpenNMT-py's server looks for it."""
    named = {word.lstrip("-").partition("=")[0] for word in sys.argv[1:] if word.startswith("-")}
    has_models = named & {"config", "c", "model", "m", "model_config", "model_config_file"}
    return main(
        ["serve", *sys.argv[1:], *(() if has_models else ("-config", "./available_models/conf.json"))]
    )


preprocess = partial(_run, "preprocess")
build_vocab = partial(_run, "build_vocab")
train = partial(_run, "train")
translate = partial(_run, "translate")
average_models = partial(_run, "average_models")
release_model = partial(_run, "release_model")
