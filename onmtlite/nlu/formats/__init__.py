"""Rasa's data files: YAML, Markdown and JSON."""

from onmtlite.nlu.formats.reading import load_data
from onmtlite.nlu.formats.writing import write_data

__all__ = ["load_data", "write_data"]
