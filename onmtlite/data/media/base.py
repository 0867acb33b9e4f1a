"""What images and audio have in common."""

from pathlib import Path

import numpy as np

from onmtlite.errors import BadLine
from onmtlite.options import Options


class MediaOptions(Options):
    """How a file becomes an array. These settings travel in prepared data and in checkpoints."""

    @property
    def shape(self) -> tuple[int, int]:
        """Channels and height; the height is 0 if it varies."""
        raise NotImplementedError

    def decode(self, path: Path) -> np.ndarray:
        raise NotImplementedError

    def read(self, path: Path) -> np.ndarray:
        """float32 [C, H, W]"""
        if not path.is_file():
            raise BadLine(f"there is no file {path}. Paths are relative to -src_dir.")
        try:
            return self.decode(path)
        except (OSError, RuntimeError, SyntaxError, ValueError) as error:  # as pillow and soundfile raise
            raise BadLine(f"{path} is damaged, or of another kind ({error}).") from None
