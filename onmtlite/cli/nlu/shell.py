"""`onmtlite nlu shell`."""

import json
import logging
import sys
from contextlib import suppress

from onmtlite.cli.nlu.shared import ModelFlags
from onmtlite.io.files import STANDARD_STREAM, read_lines

logger = logging.getLogger(__name__)

ALIASES = {"m": "model"}
OPTIONS = ModelFlags


def run(flags: ModelFlags) -> None:
    interpreter = flags.interpreter()
    logger.info("Type a message and press Enter. Ctrl-D or Ctrl-C ends.")
    with suppress(KeyboardInterrupt):
        for line in read_lines(STANDARD_STREAM):
            sys.stdout.buffer.write(
                f"{json.dumps(interpreter.parse(line), ensure_ascii=False, indent=2)}\n".encode()
            )
            sys.stdout.buffer.flush()
