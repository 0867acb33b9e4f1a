"""`onmtlite release_model`."""

import logging
from typing import Literal

from pydantic import Field

from onmtlite.checkpoint.averaging import average_checkpoints
from onmtlite.checkpoint.format import Checkpoint
from onmtlite.checkpoint.shortlist import Shortlist
from onmtlite.cli import export
from onmtlite.cli.average_models import StoredTypeOptions
from onmtlite.errors import UserError
from onmtlite.io.checkpoint_names import find_checkpoint
from onmtlite.io.storage import is_same_file
from onmtlite.options import Config

logger = logging.getLogger(__name__)


class ReleaseOptions(export.QuantizationOptions, StoredTypeOptions):
    """Files."""

    model: str = Field(description="A checkpoint, or a -save_model prefix for its newest; also -m.")
    output: str = Field(min_length=1, description="The checkpoint or folder to write; also -o.")
    format: Literal["pytorch", "ctranslate2"] = Field(
        "pytorch", description="ctranslate2 is the same as export, with -q for -quantization."
    )

    def idle(self) -> set[str]:
        return {"quantization"} if self.format == "pytorch" else {"save_dtype"}


OPTIONS = (ReleaseOptions,)


def run(config: Config) -> None:
    options = config.read(ReleaseOptions)
    if options.format == "ctranslate2":
        export.run(config)
        return
    config.note_unread()
    checkpoint = Checkpoint.open(find_checkpoint(options.model))
    if is_same_file(options.output, checkpoint.path):
        raise UserError(f"-output would replace {checkpoint.path} and its training state; name another file.")
    average_checkpoints([checkpoint.path], options.output, dtype=options.dtype)  # the mean of one
    if shortlist := Shortlist.stored_in(checkpoint):
        shortlist.store(options.output)
    logger.info("Wrote %s without its training state to %s.", checkpoint.path, options.output)
