"""`onmtlite nlu`: finds the subcommand and reads its flags, which are Rasa's."""

import logging
from importlib import import_module
from typing import Any

from onmtlite.cli.logs import LogOptions, Logs
from onmtlite.errors import UserError, suggestion
from onmtlite.options import Config
from onmtlite.options.flags import HELP_FLAGS, read_flags
from onmtlite.options.paths import check_outputs
from onmtlite.options.reference import help_text
from onmtlite.options.schema import Schema

logger = logging.getLogger(__name__)

SUMMARY = "Train, test and use intent and entity pipelines from Rasa's files."

# Each is a module of this package with OPTIONS, ALIASES and run().
_COMMANDS = {
    "train": "Train a pipeline, unless its model is up to date.",
    "test": "Score a model, cross-validate a config, or compare configs.",
    "shell": "Parse lines as they are typed.",
    "parse": "Parse a text or a file, into one line of JSON for each line.",
    "split": "Split data into a training file and a test file.",
    "validate": "Check data against itself and the domain.",
    "convert": "Write data as YAML, JSON, Markdown or CSV.",
}
_MORE_LOG = ("v", "verbose", "vv", "debug")


def dispatch(argv: list[str], logs: Logs) -> int | None:
    """The exit status."""
    if not argv or argv[0] in HELP_FLAGS:
        commands = "\n".join(f"  {name:<10}{summary}" for name, summary in _COMMANDS.items())
        hint = "`onmtlite nlu COMMAND -h` lists the options."
        print(f"usage: onmtlite nlu COMMAND [options]\n\n{commands}\n\n{hint}")
        return None
    name, *words = argv
    if name not in _COMMANDS:
        raise UserError(f"There is no command nlu {name}.{suggestion(name, _COMMANDS)} Run onmtlite nlu -h.")
    command = import_module(f"{__name__}.{name}")
    schema = Schema.of([command.OPTIONS, LogOptions])
    if set(HELP_FLAGS) & set(words):
        aliases = ", ".join(f"-{alias} for -{flag}" for alias, flag in command.ALIASES.items())
        note = f"\n\nRasa's spellings work too: two dashes, - for _, {aliases}. --quiet shows only warnings."
        print(help_text(f"onmtlite nlu {name} [options]", _COMMANDS[name] + note, schema))
        return None
    given: dict[str, Any] = {}
    for entry in read_flags(words):
        if entry.name in ("quiet", *_MORE_LOG) and not entry.words:
            if entry.name == "quiet":
                logs.show_from("WARNING")
            else:
                logger.info("-%s has no effect, as the whole log is shown anyway.", entry.name)
            continue
        if (flag := command.ALIASES.get(entry.name, entry.name)) not in schema:
            raise UserError(f"nlu {name} has no option {entry.name}.{suggestion(entry.name, schema)}")
        given[flag] = schema[flag].parse(entry)
    check_outputs(name, schema, given)
    config = Config(given)
    logs.configure(config.read(LogOptions))
    flags = config.read(command.OPTIONS)
    config.note_unread()
    return command.run(flags)
