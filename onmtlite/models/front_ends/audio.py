"""The front end for spectrograms, and SpecAugment."""

import math
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor, nn

from onmtlite.batch import Images
from onmtlite.models.front_ends.base import ConvolutionFrontEnd
from onmtlite.models.layers.dropout import uniform_draws
from onmtlite.models.shared_options import InputOptions
from onmtlite.options import ADJUSTABLE
from onmtlite.registry import front_ends


class SpecAugmentOptions(InputOptions):
    """Front end (images and audio)."""

    specaugment_masks: Annotated[int, ADJUSTABLE] = Field(
        0, ge=0, le=100, description="In training, hide this many bands of frequency, and as many of time."
    )
    specaugment_width: Annotated[float, ADJUSTABLE] = Field(
        0.15, gt=0, le=1, description="The widest such band, as a share of the bins or of the frames."
    )

    def idle(self) -> set[str]:
        return set() if self.specaugment_masks else {"specaugment_width"}


class SpecAugment(nn.Module):
    def __init__(self, options: SpecAugmentOptions, longest: float = math.inf) -> None:
        """The bands of a recording of more than `longest` frames get no wider."""
        super().__init__()
        self.masks, self.widest, self.longest = options.specaugment_masks, options.specaugment_width, longest

    def forward(self, images: Images, lengths: Tensor) -> Tensor:
        """Bands of time lie within the first `lengths` frames."""
        if not (self.training and self.masks):
            return images.data
        heights = images.layout.tensor(images.heights)
        bins = self._shown(heights, heights, images.data.shape[2])
        frames = self._shown(lengths, lengths.float().clamp(max=self.longest), images.data.shape[3])
        return images.data * (bins[:, None, :, None] & frames[:, None, None, :])

    def _shown(self, lengths: Tensor, scales: Tensor, size: int) -> Tensor:
        """[B, size]: false inside random bands within each length."""
        width_draw, start_draw = uniform_draws((2, self.masks, len(lengths), 1), lengths.device)
        width = width_draw * self.widest * scales[:, None]
        start = start_draw * (lengths[:, None] - width)
        place = torch.arange(size, device=lengths.device) + 0.5
        return ((place < start) | (place >= start + width)).all(dim=0)


@front_ends.register("audio")
class AudioFrontEnd(ConvolutionFrontEnd):
    class Options(SpecAugmentOptions, ConvolutionFrontEnd.Options):
        """Front end (images and audio)."""

        audio_enc_pooling: str | None = Field(
            None,
            pattern=r"^\d+(,\d+)*$",
            description="Strides such as 1,2,2; their product overrides -subsample.",
        )

        def idle(self) -> set[str]:
            return super().idle() | ({"subsample"} if self.audio_enc_pooling else set())

        @property
        def width_stride(self) -> int:
            return (
                math.prod(map(int, self.audio_enc_pooling.split(",")))
                if self.audio_enc_pooling
                else self.subsample
            )

    def __init__(self, options: Options, channels: int, height: int) -> None:
        super().__init__(options, channels, height)
        self.augment = SpecAugment(options)

    def prepare(self, images: Images) -> Tensor:
        return self.augment(images, images.layout.lengths)
