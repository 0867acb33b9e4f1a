"""Print docs/opennmt-flags.md: what becomes of each flag of OpenNMT-py 1.2.0, 2.3.0 and 3.5.1."""

import json
from collections import defaultdict
from pathlib import Path

from onmtlite.cli.command import schema_of
from onmtlite.options import legacy_tables as tables
from onmtlite.options.schema import Schema

FLAGS = Path(__file__).parent.parent / "tests/fixtures/opennmt/flags.json"  # from those releases' parsers

INTRODUCTION = """# OpenNMT-py's flags

`make reference` generates this page from the code. It lists every flag of OpenNMT-py 1.2.0, 2.3.0 and 3.5.1.
[Options](options.md) says what those that work do. A refused flag is let through at its default.
"""


def status(name: str, command: str, schema: Schema) -> str:
    if alias := (tables.ALIASES | tables.COMMAND_ALIASES.get(command, {})).get(name):
        return f"Alias of `-{alias}`"
    if name in schema:
        return "Works"
    if name in tables.NO_EFFECT:
        return f"No effect: {tables.NO_EFFECT[name]}"
    return f"Refused: {tables.REFUSED[name][0]}"


def table(heading: str, rows: dict[str, list[str]]) -> str:
    lines = [f"| {kind} | {', '.join(f'`{name}`' for name in rows[kind])} |" for kind in sorted(rows)]
    return "\n".join([f"## {heading}", "", "| Status | Flags |", "|---|---|", *lines, ""])


def main() -> None:
    names: dict[str, set[str]] = defaultdict(set)
    for commands in json.loads(FLAGS.read_text("utf-8")).values():
        for command, flags in commands.items():
            names[command] |= {
                s.lstrip("-").replace("-", "_") for flag in flags.values() for s in flag["flags"]
            }
    pages = [INTRODUCTION]
    for command in ("preprocess", "build_vocab", "train", "translate"):
        rows, schema = defaultdict(list), schema_of(command)
        for name in sorted(names[command]):
            rows[status(name, command, schema)].append(name)
        pages.append(table(command, rows))
    rows = defaultdict(list)
    for (name, value), modern in tables.VALUE_ALIASES.items():
        rows[f"Alias of `{modern}`"].append(f"{name} {value or repr(value)}")
    for (name, value), reason in tables.REFUSED_VALUES.items():
        rows[f"Refused: {reason}"].append(f"{name} {value}")
    print("\n".join([*pages, table("Values", rows)]), end="")


if __name__ == "__main__":
    main()
