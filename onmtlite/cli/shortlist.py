"""`onmtlite shortlist`."""

import logging

from pydantic import Field

from onmtlite.checkpoint.format import Checkpoint
from onmtlite.checkpoint.saver import find_checkpoint
from onmtlite.data.prepared import open_prepared
from onmtlite.errors import UserError
from onmtlite.inference.shortlist_builder import BATCH_SIZE, ShortlistOptions, build_shortlist, coverage
from onmtlite.options import Options, Settings

logger = logging.getLogger(__name__)


class ShortlistFileOptions(Options):
    """Model and data."""

    model: str = Field(description="The checkpoint to store it in, or a -save_model prefix for its newest.")
    data: str = Field(description="The prepared data to learn it from: preprocess's -save_data.")


OPTIONS = (ShortlistFileOptions, ShortlistOptions)


def run(settings: Settings) -> None:
    files, options = settings.read(ShortlistFileOptions), settings.read(ShortlistOptions)
    settings.note_unread()
    checkpoint = Checkpoint.open(find_checkpoint(files.model))
    if checkpoint.lexicon.data_type != "text":
        raise UserError(f"A shortlist needs a text source, which {checkpoint.path} does not have.")
    data = open_prepared(files.data, checkpoint.lexicon)
    shortlist = build_shortlist(data.train, options)
    if data.valid:
        size, covered = coverage(shortlist, data.valid)
        logger.info(
            f"A batch of {BATCH_SIZE} validation sources keeps {size:.0f} of {len(data.lexicon.tgt.vocab)} "
            f"target tokens, which cover {covered:.2%} of its references."
        )
    shortlist.store(checkpoint.path)
    logger.info("Stored the shortlist in %s; translate with -shortlist.", checkpoint.path)
