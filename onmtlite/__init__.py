"""A config-driven sequence-to-sequence toolkit."""

from onmtlite.errors import UserError

__version__ = "0.1.0"
__all__ = ["UserError", "__version__"]
