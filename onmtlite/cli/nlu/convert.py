"""`onmtlite nlu convert`."""

import logging
import os
from pathlib import Path
from typing import Literal

from pydantic import Field

from onmtlite.cli.nlu.shared import DATA_ALIASES, StrictDataFlags
from onmtlite.nlu import write_data
from onmtlite.nlu.formats.reading import files_in
from onmtlite.nlu.formats.writing import SUFFIXES
from onmtlite.options.paths import refuse_overwriting

logger = logging.getLogger(__name__)

ALIASES = {"f": "format", "l": "language", **DATA_ALIASES}


class NluConvertFlags(StrictDataFlags):
    """Converting."""

    out: str = Field(
        "converted_data", description="A file, or a folder for nlu.yml, nlu.json, nlu.md or nlu.csv."
    )
    format: Literal["yaml", "json", "md", "csv"] | None = Field(
        None, description="By default that of -out, or yaml."
    )


OPTIONS = NluConvertFlags


def run(flags: NluConvertFlags) -> None:
    path = flags.out
    if os.path.isdir(path) or not Path(path).suffix:
        path = os.path.join(path, f"nlu{SUFFIXES[flags.format or 'yaml']}")
    refuse_overwriting("out", path, {"nlu": files_in(flags.nlu)})
    write_data(data := flags.data(), path, flags.format)
    logger.info("Wrote %d examples to %s.", len(data.training_examples), path)
