"""A config that another program writes cannot be corrected, so its unknown keys can be made warnings."""

import logging
import os
from typing import Literal

from pydantic import Field

from onmtlite.errors import UserError
from onmtlite.options.base import Options

logger = logging.getLogger(__name__)

VARIABLE = "ONMTLITE_UNKNOWN_KEYS"


class UnknownKeyOptions(Options):
    """Configuration."""

    unknown_keys: Literal["error", "warn"] | None = Field(
        None, description=f"What an unknown key in a config file causes. By default {VARIABLE}, or an error."
    )

    def report(self, problem: str) -> None:
        """If this returns, the caller ignores the key."""
        if (self.unknown_keys or os.environ.get(VARIABLE, "").lower()) != "warn":
            raise UserError(f"{problem} To ignore such keys, give -unknown_keys warn or set {VARIABLE}=warn.")
        logger.warning("%s It is ignored.", problem)
