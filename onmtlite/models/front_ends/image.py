"""The front end for images."""

from typing import Annotated

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor

from onmtlite.batch import Images
from onmtlite.models.front_ends.base import ConvolutionFrontEnd
from onmtlite.options import ADJUSTABLE
from onmtlite.registry import front_ends

_WARP_SPACING = 16  # pixels between independent displacements


@front_ends.register("img")
class ImageFrontEnd(ConvolutionFrontEnd):
    class Options(ConvolutionFrontEnd.Options):
        """Front end (images and audio)."""

        image_distortion: Annotated[float, ADJUSTABLE] = Field(
            0.0, ge=0, le=5, description="In training, warp, slant and fade images at random; 1 is light."
        )

    def __init__(self, options: Options, channels: int, height: int) -> None:
        super().__init__(options, channels, height)
        self.distortion = options.image_distortion

    def prepare(self, images: Images) -> Tensor:
        mask = images.layout.tensor(images.host_mask)[:, None]
        ink = (1 - images.data) * mask  # so that white paper is what lies beyond the border
        if not (self.training and self.distortion):
            return ink
        return distort(ink, images.layout.tensor(images.heights), self.distortion) * mask


def distort(ink: Tensor, heights: Tensor, strength: float) -> Tensor:
    """[B, C, H, W]. At strength 1, strokes move by about a pixel, or a twentieth of an image's height."""
    count, _, height, width = ink.shape

    def uniform(*shape: int) -> Tensor:
        return strength * (2 * torch.rand(shape, device=ink.device, dtype=ink.dtype) - 1)

    slant, stretch, lift, fade = uniform(4, count, 1, 1)
    coarse = uniform(count, 2, height // _WARP_SPACING + 1, width // _WARP_SPACING + 1)
    warp = F.interpolate(coarse, (height, width), mode="bilinear")
    own_height = heights[:, None, None]
    y = torch.arange(height, device=ink.device)[:, None] + 0.5  # of each pixel's centre
    x = torch.arange(width, device=ink.device) + 0.5
    from_middle = y - own_height / 2
    from_x = x + 0.1 * slant * from_middle + warp[:, 0]
    from_y = y + 0.1 * stretch * from_middle + 0.05 * own_height * lift + warp[:, 1]
    grid = torch.stack([from_x * (2 / width), from_y * (2 / height)], dim=-1) - 1
    return F.grid_sample(ink, grid, align_corners=False) * (0.3 * fade[:, None]).exp()
