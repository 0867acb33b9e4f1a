"""`onmtlite nlu convert`."""

import logging
import os
from pathlib import Path
from typing import Literal

from pydantic import Field

from onmtlite.cli.nlu.shared import DATA_ALIASES, DataFlags
from onmtlite.nlu import load_data, write_data
from onmtlite.nlu.formats.reading import files_in
from onmtlite.nlu.formats.writing import SUFFIXES
from onmtlite.options.paths import refuse_overwriting

logger = logging.getLogger(__name__)

ALIASES = {"f": "format", **DATA_ALIASES}


class NluConvertFlags(DataFlags):
    """Converting."""

    out: str = Field("converted_data", description="A file, or a folder for nlu.yml, nlu.json or nlu.md.")
    format: Literal["yaml", "json", "md"] | None = Field(
        None, description="By default that of -out, or yaml."
    )


OPTIONS = NluConvertFlags


def run(flags: NluConvertFlags) -> None:
    path = flags.out
    if os.path.isdir(path) or not Path(path).suffix:
        path = os.path.join(path, f"nlu{SUFFIXES[flags.format or 'yaml']}")
    refuse_overwriting("out", path, {"nlu": files_in(flags.nlu)})
    write_data(data := load_data(flags.nlu, flags.encoding, strict=True), path, flags.format)
    logger.info("Wrote %d examples to %s.", len(data.training_examples), path)
