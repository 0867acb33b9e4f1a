"""From a command's flags or a call's keywords, with any config file, to `Config`."""

from collections.abc import Callable, Iterable, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from pydantic import Field

from onmtlite.errors import UserError, suggestion
from onmtlite.options import Config, Options, Origin, legacy
from onmtlite.options.catalog import load_schema
from onmtlite.options.config import explain_missing
from onmtlite.options.config_file import read_config
from onmtlite.options.corpora import are_corpora
from onmtlite.options.legacy_tables import ALIASES
from onmtlite.options.paths import check_outputs
from onmtlite.options.presets import PresetOptions, preset_values
from onmtlite.options.schema import Entry, Schema
from onmtlite.options.unknown_keys import UnknownKeyOptions
from onmtlite.registry import Registry, load_plugins

COMMANDS = {
    "preprocess": "Turn aligned text files into vocabularies and shards.",
    "build_vocab": "Count the tokens of a `data:` block's corpora into vocabulary files.",
    "clean": "Drop duplicate, copied, misaligned and other noisy pairs from parallel text.",
    "train": "Train or fine-tune a model, on raw files, prepared data or a `data:` block.",
    "distill": "Train a small student on a teacher's translations of source text.",
    "translate": "Translate raw text with a checkpoint.",
    "serve": "Answer HTTP requests with one or more checkpoints.",
    "score": "Compare an output file with references, or with another system's output.",
    "compare": "Put runs or outputs side by side: scores, significance, options and curves.",
    "inspect": "Say what a checkpoint holds and how it was trained.",
    "shortlist": "Store in a checkpoint which target tokens each source token makes likely.",
    "export": "Write a checkpoint as a folder for CTranslate2, transformers or PEFT.",
    "average_models": "Write a checkpoint whose weights are the mean of several checkpoints' weights.",
    "release_model": "Write a checkpoint without its training state.",
    "import": "Convert a checkpoint of OpenNMT-py, or a pretrained model, into one file.",
    "examples": "Copy the example configs and NLU projects into a new folder.",
}
CATALOG = Path(__file__).with_name("catalog.json")


class CommonOptions(UnknownKeyOptions):
    """Configuration."""

    config: str | None = Field(None, description="A YAML file of options. Flags override it.")
    save_config: str | None = Field(
        None, description="Write the options to this YAML file, each with where it came from, and exit."
    )
    plugins: list[str] = Field([], description="Modules or .py files to import, for their components.")


def declared_schema(sources: Iterable[type[Options] | Registry]) -> Schema:
    groups: list[type[Options]] = [CommonOptions]
    components = {}
    for source in sources:
        if isinstance(source, Registry):
            groups += source.option_groups()
            components[source.flag] = source.names()
        else:
            groups.append(source)
    return Schema.of(groups, components)


@cache
def catalogued_schema(command: str) -> Schema:
    """A command's options without plug-ins, and without waiting for torch. `make reference` writes them."""
    return load_schema(CATALOG.read_text("utf-8"), command)


class Arguments:
    """`schema_of` gives any command's options, and is told whether plug-ins are loaded."""

    def __init__(self, name: str, entries: Sequence[Entry], schema_of: Callable[[str, bool], Schema]) -> None:
        self.name = name
        self._shared: list[Entry] = []  # a config file's top level, which may hold other commands' options
        self._own = list(entries)
        self._unknown_keys = UnknownKeyOptions(unknown_keys=self._early_value("unknown_keys"))
        self._file: str = self._early_value("config") or ""
        if self._file:
            self._shared, section = read_config(self._file, name, COMMANDS, self._unknown_keys)
            self._own = section + self._own
        has_plugins = load_plugins(self._early_value("plugins") or [])  # they add options, so they come first
        self._schema_of = cache(lambda command: schema_of(command, has_plugins))
        self.schema = self._schema_of(name)

    def resolve(self) -> Config:
        """The preset, the file and the flags. Each command's module in `api` adds what a checkpoint sets."""
        config = Config()
        shared = [entry for entry in self._shared if not self._is_for_another_command(entry)]
        for entry in (*legacy.without_dead_aliases(shared), *self._own):
            values = self._parse(entry)
            config = config.without([f"later_{name}" for name in values], *Origin)  # a list is replaced whole
            source = (Origin.FILE, values, self._file) if entry.where else (Origin.FLAG, values, "")
            config = config.with_values(*source)
        check_outputs(self.name, self.schema, config.given)
        config = config.without(["config", "unknown_keys"], Origin.FLAG)
        given = config.given
        preset = preset_values(given, self.name, self.schema)
        config = config.with_values(Origin.PRESET, preset, config.read(PresetOptions).preset or "")
        if self.name != "preprocess" and shared and not are_corpora(given.get("data", "")):
            for_preprocess = {entry.name for entry in shared} & self._schema_of("preprocess").keys()
            config.mark_used(for_preprocess - {entry.name for entry in self._own})
        return config

    def require_all(self, config: Config) -> None:
        required = (name for name, option in self.schema.items() if option.field.is_required())
        if missing := [name for name in required if name not in config.given]:
            raise UserError(explain_missing(missing))

    def _early_value(self, name: str) -> Any:
        entries = [entry for entry in self._shared + self._own if entry.name == name]
        return Schema.of([CommonOptions])[name].parse(entries[-1]) if entries else None

    def _parse(self, entry: Entry) -> dict[str, Any]:
        if entry.name == "config" and entry.where:
            raise entry.error("one config file cannot include another.")
        if entry.name == "unknown_keys" and entry.where:
            raise entry.error("give it as a flag, as it decides how this file is read.")
        entry = legacy.modernize(entry, self.name)
        if entry.name in self.schema:
            return {part.name: self.schema[part.name].parse(part) for part in legacy.stages(entry)}
        if legacy.dismiss(entry):
            return {}
        if owners := [command for command in COMMANDS if entry.name in self._schema_of(command)]:
            hint = f" It belongs to {' and '.join(owners)}."
        else:
            hint = suggestion(entry.name, [*self.schema, *ALIASES])
        problem = f"{entry.where}{self.name} has no option {entry.name}.{hint}"
        if not entry.where:
            raise UserError(problem)
        self._unknown_keys.report(problem)
        return {}

    def _is_for_another_command(self, entry: Entry) -> bool:
        name = legacy.modern_name(entry)
        return name not in self.schema and any(name in self._schema_of(command) for command in COMMANDS)
