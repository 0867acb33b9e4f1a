"""Options are declared once, as typed groups; flags, YAML, help and the reference come from them."""

from onmtlite.options.base import ADJUSTABLE, Options
from onmtlite.options.config import Config as Config
from onmtlite.options.config import Origin as Origin
from onmtlite.options.settings import Settings

__all__ = ["ADJUSTABLE", "Options", "Settings"]
