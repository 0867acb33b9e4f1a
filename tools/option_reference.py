"""From the options' declarations, print docs/options.md, or with --catalog the commands' catalog."""

import sys

from onmtlite.api.arguments import COMMANDS
from onmtlite.cli.command import schema_of
from onmtlite.options.catalog import dump_catalog
from onmtlite.options.reference import markdown
from onmtlite.options.schema import Schema

INTRODUCTION = """# Options

`make reference` generates this page from the code, and `-h` prints the same.
[Configuration](configuration.md) explains how to write options as flags and in YAML.
"""


def own_schema(command: str) -> Schema:
    """distill also takes every option of train, and those are listed once."""
    listed = schema_of("train") if command == "distill" else {}
    return Schema(option for name, option in schema_of(command).items() if name not in listed)


def main() -> None:
    pages = (f"## {name}\n\n{summary}\n\n{markdown(own_schema(name))}" for name, summary in COMMANDS.items())
    print("\n".join([INTRODUCTION, *pages]), end="")


if __name__ == "__main__":
    if sys.argv[1:] == ["--catalog"]:
        print(dump_catalog({name: schema_of(name) for name in COMMANDS}), end="")
    else:
        main()
