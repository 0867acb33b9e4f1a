"""`onmtlite shortlist`."""

import logging

from pydantic import Field

from onmtlite import registry
from onmtlite.checkpoint.format import Checkpoint
from onmtlite.data.corpora.pipeline import PipelineOptions
from onmtlite.data.corpora.tokenizers import WordOptions
from onmtlite.data.opening import open_training_data
from onmtlite.errors import UserError
from onmtlite.inference.shortlist_builder import BATCH_SIZE, ShortlistOptions, build_shortlist, coverage
from onmtlite.io.checkpoint_names import find_checkpoint
from onmtlite.io.container import is_torch_save
from onmtlite.options import Config, Options

logger = logging.getLogger(__name__)


class ShortlistFileOptions(Options):
    """Model and data."""

    model: str = Field(description="The checkpoint to store it in, or a -save_model prefix for its newest.")
    data: str = Field(description="What to learn it from: preprocess's -save_data, or a block of corpora.")


OPTIONS = (ShortlistFileOptions, ShortlistOptions, PipelineOptions, WordOptions, registry.transforms)


def run(config: Config) -> None:
    files, options = config.read(ShortlistFileOptions), config.read(ShortlistOptions)
    checkpoint = Checkpoint.open(find_checkpoint(files.model))
    if is_torch_save(checkpoint.path):
        raise UserError(
            f"{checkpoint.path} is OpenNMT-py's; run onmtlite import -model {checkpoint.path} first."
        )
    if not checkpoint.lexicon.src.is_text:
        raise UserError(f"A shortlist needs a text source, which {checkpoint.path} does not have.")
    data = open_training_data(config, checkpoint.lexicon)
    config.note_unread()
    shortlist = build_shortlist(data.train.sample(options.shortlist_pairs), options)
    if data.valid:
        size, covered = coverage(shortlist, data.valid)
        logger.info(
            f"A batch of {BATCH_SIZE} validation sources keeps {size:.0f} of {len(data.lexicon.tgt.vocab)} "
            f"target tokens, which cover {covered:.2%} of its references."
        )
    shortlist.store(checkpoint.path)
    logger.info("Stored the shortlist in %s; translate with -shortlist.", checkpoint.path)
