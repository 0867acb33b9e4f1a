"""What images and audio have in common."""

from io import BytesIO
from pathlib import Path
from typing import IO

import numpy as np

from onmtlite.errors import BadLine
from onmtlite.io.storage import is_file, is_url, read_all
from onmtlite.options import Options


class MediaOptions(Options):
    """How a file becomes an array. These settings travel in prepared data and in checkpoints."""

    @property
    def shape(self) -> tuple[int, int]:
        """Channels and height; the height is 0 if it varies."""
        raise NotImplementedError

    def decode(self, file: str | IO[bytes], path: str) -> np.ndarray:
        raise NotImplementedError

    def read(self, path: str | Path, content: bytes | None = None) -> np.ndarray:
        """float32 [C, H, W]. With `content`, the path is only its name."""
        path = str(path)
        if content is None and not is_file(path):
            raise BadLine(f"there is no file {path}. Paths are relative to -src_dir.")
        if content is None and is_url(path):
            content = read_all(path)
        try:
            return self.decode(path if content is None else BytesIO(content), path)
        except (OSError, RuntimeError, SyntaxError, ValueError) as error:  # as pillow and soundfile raise
            cause = f" ({error})" if content is None else ""  # it would name an object in memory
            raise BadLine(f"{path} is damaged, or of another kind{cause}.") from None
