"""`onmtlite average_models`."""

import logging

from pydantic import Field

from onmtlite.checkpoint.averaging import average_checkpoints
from onmtlite.options import Config, Options

logger = logging.getLogger(__name__)


class AveragingOptions(Options):
    """Files."""

    models: list[str] = Field(min_length=1, description="Checkpoints of one run; also -m.")
    output: str = Field(min_length=1, description="The checkpoint to write; also -o.")


OPTIONS = (AveragingOptions,)


def run(config: Config) -> None:
    options = config.read(AveragingOptions)
    average_checkpoints(options.models, options.output)
    logger.info("Wrote the mean of %d checkpoints to %s.", len(options.models), options.output)
