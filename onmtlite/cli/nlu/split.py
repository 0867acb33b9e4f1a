"""`onmtlite nlu split`."""

import logging
import os
from pathlib import Path

from pydantic import Field

from onmtlite.cli.nlu.shared import DATA_ALIASES, StrictDataFlags
from onmtlite.nlu import write_data
from onmtlite.nlu.formats.reading import files_in
from onmtlite.nlu.splitting import split
from onmtlite.options.paths import refuse_overwriting

logger = logging.getLogger(__name__)

ALIASES = DATA_ALIASES


class NluSplitFlags(StrictDataFlags):
    """Splitting."""

    training_fraction: float = Field(0.8, gt=0, lt=1, description="Each intent's share for training.")
    random_seed: int = Field(0, description="Another seed gives another split.")
    out: str = Field("train_test_split", description="The folder for training_data and test_data.")


OPTIONS = NluSplitFlags


def run(flags: NluSplitFlags) -> None:
    data = flags.data()
    suffixes = {Path(example.place.rpartition(":")[0]).suffix.lower() for example in data.training_examples}
    suffix = ".json" if suffixes == {".json"} else ".yml"
    paths = [os.path.join(flags.out, name + suffix) for name in ("training_data", "test_data")]
    for path in paths:
        refuse_overwriting("out", path, {"nlu": files_in(flags.nlu)})
    for path, part in zip(paths, split(data, flags.training_fraction, flags.random_seed), strict=True):
        write_data(part, path)
        logger.info("Wrote %d examples to %s.", len(part.training_examples), path)
