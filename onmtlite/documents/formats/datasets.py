"""JSON Lines and Parquet, as data sets are published."""

import json
from collections.abc import Iterator, Mapping
from itertools import chain
from typing import Any

from onmtlite import registry
from onmtlite.documents.formats.base import FileFormat, Record
from onmtlite.errors import UserError, require_extra
from onmtlite.io.files import read_lines
from onmtlite.io.storage import local_path

_PARQUET_BATCH = 512  # rows


@registry.formats.register("jsonl")
class JsonLines(FileFormat):
    suffixes = (".jsonl", ".ndjson", ".json")
    has_record_a_line = True

    def records(self, path: str, encoding: str) -> Iterator[Record]:
        for number, line in enumerate(read_lines(path, encoding), 1):
            if not line.strip():
                continue
            try:
                value = json.loads(line)
                fields = dict(_flattened(value)) if isinstance(value, dict) else None
            except RecursionError:
                raise UserError(f"{path}:{number}: the JSON is nested too deeply.") from None
            except ValueError as error:
                cause = getattr(error, "msg", "a number is too long")
                raise UserError(
                    f"{path}:{number}: not JSON ({cause}); each line must be one object."
                ) from None
            if fields is None:
                raise UserError(
                    f'{path}:{number}: each line must be one object, as {{"src": "…", "tgt": "…"}}.'
                )
            yield Record(number, fields)


@registry.formats.register("parquet")
class Parquet(FileFormat):
    suffixes = (".parquet",)

    def records(self, path: str, encoding: str) -> Iterator[Record]:
        require_extra("pyarrow", "parquet")
        import pyarrow
        from pyarrow.parquet import ParquetFile

        try:
            with ParquetFile(local_path(path), buffer_size=1 << 20, pre_buffer=False) as file:
                batches = file.iter_batches(_PARQUET_BATCH, use_threads=False)
                for number, row in enumerate(chain.from_iterable(own.to_pylist() for own in batches), 1):
                    yield Record(number, dict(_flattened(row)))
        except (pyarrow.ArrowException, OSError, UnicodeError) as error:
            raise UserError(f"Cannot read {path} as Parquet: {str(error).strip().rstrip('.')}.") from None


def _flattened(fields: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Hugging Face's {"translation": {"en": …}} has the field translation.en."""
    for name, value in fields.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", value
