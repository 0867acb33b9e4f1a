"""A config-driven sequence-to-sequence toolkit."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from onmtlite.errors import Stopped, UserError
from onmtlite.moved import keep_old_paths

if TYPE_CHECKING:
    from onmtlite.api.preprocessing import preprocess
    from onmtlite.api.training import train
    from onmtlite.api.translation import Hypothesis, Translation, Translator
    from onmtlite.documents.formats.subtitles import TimedText

__version__ = "0.1.0"
__all__ = [
    "Hypothesis",
    "Stopped",
    "TimedText",
    "Translation",
    "Translator",
    "UserError",
    "__version__",
    "preprocess",
    "train",
]

keep_old_paths()

# Imported on first use, as torch takes seconds to load.
_HOMES = {
    "preprocess": "preprocessing",
    "train": "training",
    "Translator": "translation",
    "Translation": "results",
    "Hypothesis": "results",
    "TimedText": "translation",
}


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


if not TYPE_CHECKING:  # or a type checker would accept any name

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'onmtlite' has no attribute {name!r}")
        return getattr(import_module(f"onmtlite.api.{_HOMES[name]}"), name)
