"""`onmtlite import`."""

import logging

from pydantic import Field

from onmtlite.checkpoint.importing import import_file, import_pretrained
from onmtlite.data.transforms.pretrained import PromptOptions
from onmtlite.io.hub import is_pretrained
from onmtlite.options import Config, Options

logger = logging.getLogger(__name__)


class ImportOptions(Options):
    """Files."""

    model: str = Field(
        description="A checkpoint of OpenNMT-py 1 to 3, a .vocab.pt of its preprocess, or a pretrained model."
    )
    output: str = Field(min_length=1, description="The file to write.")
    src_subword_model: str | None = Field(
        None, description="The SentencePiece model that split its sources; translate then takes raw text."
    )
    tgt_subword_model: str | None = Field(
        None, description="The one that split its targets; translate then joins the subwords."
    )

    def idle(self) -> set[str]:
        return {"src_subword_model", "tgt_subword_model"} if is_pretrained(self.model) else set()


OPTIONS = (ImportOptions, PromptOptions)


def run(config: Config) -> None:
    options = config.read(ImportOptions)
    if is_pretrained(options.model):
        import_pretrained(options.model, options.output, config)
    else:
        subword_models = {"src": options.src_subword_model, "tgt": options.tgt_subword_model}
        import_file(options.model, options.output, subword_models)
    config.note_unread()
    logger.info("Wrote %s to %s.", options.model, options.output)
