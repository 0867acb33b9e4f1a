"""`onmtlite examples`."""

import logging
import shutil
from pathlib import Path

from pydantic import Field

from onmtlite.errors import UserError
from onmtlite.io.storage import local_only
from onmtlite.options import Config, Options

logger = logging.getLogger(__name__)

_INSTALLED = Path(__file__).parents[1] / "examples"
EXAMPLES = _INSTALLED if _INSTALLED.is_dir() else Path(__file__).parents[2] / "configs"  # a clone's


class ExampleOptions(Options):
    """Folder."""

    output: str = Field("configs", description="The folder to make.")


OPTIONS = (ExampleOptions,)


def run(config: Config) -> None:
    folder = local_only(config.read(ExampleOptions).output, "-output")
    if folder.name == "configs" and folder.is_dir() and folder.with_name("onmtlite").is_dir():
        logger.info("This is a clone, so %s has the example configs already.", folder)
        return
    if folder.exists():
        raise UserError(f"{folder} exists; name a new folder with -output.")
    shutil.copytree(EXAMPLES, folder)
    logger.info("Wrote the example configs to %s.", folder)
