"""Images, read with pillow."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import IO, Any, Self

import numpy as np
from pydantic import Field, model_validator

from onmtlite.data.media.source import MediaSource
from onmtlite.errors import BadLine, require_extra
from onmtlite.options import Options

MAX_PIXELS = 25_000_000

_ORIENTATION, _QUARTER_TURNS = 0x0112, (5, 6, 7, 8)  # in EXIF


class ImageOptions(Options):
    """Images (with -data_type img)."""

    image_channel_size: int = Field(3, description="3 for colour, 1 for grey.")
    image_height: int = Field(
        0,
        ge=0,
        le=4096,
        description="Scale images to this height, as suits lines of text; 0 keeps their size.",
    )

    @model_validator(mode="after")
    def _grey_or_colour(self) -> Self:
        if self.image_channel_size not in (1, 3):
            raise ValueError("-image_channel_size must be 1 or 3")
        return self


@dataclass(frozen=True)
class ImageSource(MediaSource):
    data_type = "img"
    kinds = "PNG, JPEG, BMP, GIF, TIFF and WebP images"
    Options = ImageOptions

    options: ImageOptions

    @property
    def shape(self) -> tuple[int, int]:
        return self.options.image_channel_size, self.options.image_height

    def measure(self, file: str | IO[bytes], name: str) -> tuple[int, int]:
        with _opened(file, name) as stored:
            from PIL.Image import Image

            # PNG's own getexif decodes the pixels, and pillow turns a TIFF as it opens it.
            turns = stored.format != "TIFF" and Image.getexif(stored).get(_ORIENTATION) in _QUARTER_TURNS
            width, height = stored.size[::-1] if turns else stored.size
        return self._scaled(height, width, name)

    def decode(self, file: str | IO[bytes], name: str) -> np.ndarray:
        with _opened(file, name) as stored:
            from PIL import Image, ImageOps

            image = ImageOps.exif_transpose(stored)
        if image.mode.startswith("I"):  # 16-bit grey, which pillow's own conversion would clip
            image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
        if image.has_transparency_data:
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
        image = image.convert("L" if self.options.image_channel_size == 1 else "RGB")
        height, width = self._scaled(image.height, image.width, name)
        image = image.resize((width, height), Image.Resampling.BILINEAR)
        return np.atleast_3d(np.asarray(image, np.float32) / 255).transpose(2, 0, 1)

    def _scaled(self, height: int, width: int, name: str) -> tuple[int, int]:
        if wanted := self.options.image_height:
            height, width = wanted, max(round(width * wanted / height), 1)
        if height * width > MAX_PIXELS:
            raise _too_large(name)
        return height, width


@contextmanager
def _opened(file: str | IO[bytes], name: str) -> Iterator[Any]:
    """With only its header read."""
    require_extra("PIL", "image")
    from PIL import Image

    try:
        with Image.open(file, formats=["PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP"]) as stored:
            if stored.width * stored.height > MAX_PIXELS:
                raise _too_large(name)
            yield stored
    except Image.DecompressionBombError:
        raise _too_large(name) from None


def _too_large(name: str) -> BadLine:
    return BadLine(f"{name} has more than {MAX_PIXELS:,} pixels.")
