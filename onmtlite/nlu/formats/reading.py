"""Finding data files, and telling their formats apart."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from onmtlite.data.aligned import EncodingOptions
from onmtlite.errors import UserError
from onmtlite.nlu.formats import exports, json_format, markdown_format, tables, yaml_format
from onmtlite.nlu.formats.collector import Collector
from onmtlite.nlu.formats.text import read_text
from onmtlite.nlu.training_data import TrainingData, listed
from onmtlite.options import Config

PathLike = str | os.PathLike[str]

FORMAT_OF_SUFFIX = {
    ".yml": "yaml",
    ".yaml": "yaml",
    ".json": "json",
    ".md": "md",
    ".csv": "csv",
    ".tsv": "csv",
    ".xlsx": "xlsx",
    ".zip": "zip",
}
READERS: dict[str, Callable[[str, str, Collector], None]] = {
    "yaml": yaml_format.read,
    "json": json_format.read,
    "md": markdown_format.read,
    "csv": tables.read,
    "export": exports.read,
}
_OTHER_SPREADSHEETS = (".xls", ".xlsb", ".xlsm", ".ods", ".numbers")
_YAML_SECTION = re.compile(r"^[\"']?(nlu|responses|stories|rules)[\"']? *:", re.IGNORECASE | re.MULTILINE)
_JSON_START = re.compile(r"\s*[{\[]")


def load_data(
    paths: PathLike | Iterable[PathLike],
    encoding: str = "utf-8",
    *,
    strict: bool = False,
    language: str | None = None,
) -> TrainingData:
    """Merge files, and the data files at any depth of folders.

    An example with a broken annotation is left out with a warning. With `strict` it is an error.
    `language` chooses among those of a Dialogflow agent.
    """
    names = [os.fspath(path) for path in ([paths] if isinstance(paths, str | os.PathLike) else paths)]
    encoding = Config({"encoding": encoding}).read(EncodingOptions).encoding
    collector = Collector(strict=strict, encoding=encoding)
    files = list(files_in(names))
    folders = [
        own for own in dict.fromkeys(Path(file).parent for file in files) if exports.is_export_folder(own)
    ]
    for export in folders:
        exports.read_folder(export, language, collector)
    # Tables come last, as one may turn out to be a lookup file.
    for file in sorted(files, key=lambda file: suffix_format(file) == "csv"):
        if suffix_format(file) == "xlsx":
            tables.read_workbook(file, collector)
        elif Path(file).suffix.lower() in _OTHER_SPREADSHEETS:
            raise UserError(f"{file} is a kind of spreadsheet that is not read; save it as .xlsx or .csv.")
        elif suffix_format(file) == "zip":
            exports.read_zip(file, language, collector)
        elif suffix_format(file) == "csv" and Path(file).resolve() in collector.lookup_files:
            continue
        elif suffix_format(file) != "json" or not any(map(Path(file).is_relative_to, folders)):
            read_into(collector, read_text(file, encoding), file)
    used = collector.lookup_files | {Path(file).resolve() for file in (*files, *names)}
    for folder in names:
        if unread := [str(file) for file in _visible_in(folder) if file.resolve() not in used]:
            collector.warn(folder, f"these are of no format that is read: {listed(unread)}.")
    return not_empty(collector.data(), " or ".join(names))


def not_empty(data: TrainingData, source: str) -> TrainingData:
    if data == TrainingData():
        raise UserError(
            f"There is no NLU data in {source}. It is YAML with `nlu:`, Markdown with `## intent:NAME`, "
            'JSON with "rasa_nlu_data", a table with the columns text and intent, or an export of '
            "Dialogflow ES, LUIS or Wit."
        )
    return data


def suffix_format(path: PathLike) -> str | None:
    return FORMAT_OF_SUFFIX.get(Path(path).suffix.lower())


def files_in(paths: Iterable[str]) -> Iterator[str]:
    for path in paths:
        if os.path.isdir(path):
            yield from (str(file) for file in _visible_in(path) if suffix_format(file))
        else:
            yield path


def _visible_in(folder: str) -> Iterator[Path]:
    """Its files at any depth, and its links to folders, which are not followed."""
    for file in sorted(Path(folder).rglob("*")):
        is_hidden = any(
            part.startswith((".", "~$", "__pycache__")) for part in file.relative_to(folder).parts
        )
        if not is_hidden and (file.is_file() or file.is_symlink()):
            yield file


def read_into(collector: Collector, text: str, name: str) -> None:
    if text.strip():
        READERS[format_of(text, name)](text, name, collector)


def format_of(text: str, name: str) -> str:
    """The content decides; the suffix only says how to pass over a file that holds no NLU data."""
    suffix = suffix_format(name)
    if _JSON_START.match(text) and exports.is_export_file(text):
        return "export"
    if suffix == "json" and _JSON_START.match(text):
        return "json"
    if suffix == "csv":
        return "csv"
    if _YAML_SECTION.search(text):
        return "yaml"
    if suffix != "md" and json_format.mentions_root(text):
        return "json"
    if suffix == "md" or markdown_format.HEADING.search(text):
        return "md"
    return "csv" if not suffix and tables.separator_of(text) else "yaml"
