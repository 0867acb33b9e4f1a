"""Data files: Rasa's YAML, Markdown and JSON, tables, and other services' exports."""

from onmtlite.nlu.formats.reading import load_data
from onmtlite.nlu.formats.writing import write_data

__all__ = ["load_data", "write_data"]
