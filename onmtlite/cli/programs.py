"""The programs that OpenNMT-py installs, such as `onmt_train`. Each is one of our commands."""

import sys
from functools import partial

from onmtlite.cli.main import main


def _run(command: str) -> int:
    return main([command, *sys.argv[1:]])


preprocess = partial(_run, "preprocess")
build_vocab = partial(_run, "build_vocab")
train = partial(_run, "train")
translate = partial(_run, "translate")
average_models = partial(_run, "average_models")
release_model = partial(_run, "release_model")
