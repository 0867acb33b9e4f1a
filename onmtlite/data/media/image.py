"""Images, read with pillow."""

from typing import IO, Self

import numpy as np
from pydantic import Field, model_validator

from onmtlite.data.media.base import MediaOptions
from onmtlite.errors import BadLine, require_extra

MAX_PIXELS = 25_000_000


class ImageOptions(MediaOptions):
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

    @property
    def shape(self) -> tuple[int, int]:
        return self.image_channel_size, self.image_height

    def decode(self, file: str | IO[bytes], path: str) -> np.ndarray:
        require_extra("PIL", "image")
        from PIL import Image, ImageOps

        too_large = BadLine(f"{path} has more than {MAX_PIXELS:,} pixels.")
        try:
            with Image.open(file, formats=["PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP"]) as stored:
                if stored.width * stored.height > MAX_PIXELS:
                    raise too_large
                image = ImageOps.exif_transpose(stored)
        except Image.DecompressionBombError:
            raise too_large from None
        if image.mode.startswith("I"):  # 16-bit grey, which pillow's own conversion would clip
            image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
        if image.has_transparency_data:
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
        image = image.convert("L" if self.image_channel_size == 1 else "RGB")
        if self.image_height:
            width = max(round(image.width * self.image_height / image.height), 1)
            if width * self.image_height > MAX_PIXELS:
                raise too_large
            image = image.resize((width, self.image_height), Image.Resampling.BILINEAR)
        return np.atleast_3d(np.asarray(image, np.float32) / 255).transpose(2, 0, 1)
