"""Write a checkpoint whose weights are the mean of several checkpoints' weights."""

import argparse

from onmtlite.checkpoint.averaging import average_checkpoints
from onmtlite.cli.main import run_tool
from onmtlite.registry import load_plugins


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-models", "--models", "-m", nargs="+", required=True, help="checkpoints of one run")
    parser.add_argument("-output", "--output", "-o", required=True, help="the checkpoint to write")
    parser.add_argument("-fp32", "--fp32", action="store_true", help="no effect: weights are always float32")
    parser.add_argument("-plugins", "--plugins", nargs="+", default=[], help="as for train.py")
    arguments = parser.parse_args()
    load_plugins(arguments.plugins)
    average_checkpoints(arguments.models, arguments.output)


if __name__ == "__main__":
    raise SystemExit(run_tool(main))
