"""Whisper's front end: two convolutions over time, and a table of positions."""

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from onmtlite.batch import Images, Layout, Packed
from onmtlite.models.front_ends.audio import SpecAugment, SpecAugmentOptions
from onmtlite.models.front_ends.base import FrontEnd
from onmtlite.models.layers.dropout import Dropout
from onmtlite.registry import front_ends

_MASKED_FRAMES = 200  # a share of any more could hide whole words, which teaches the model to make them up


@front_ends.register("whisper")
class WhisperFrontEnd(FrontEnd):
    class Options(SpecAugmentOptions):
        """Front end (images and audio)."""

        audio_positions: int = Field(
            1500, gt=0, le=1 << 20, description="Whisper's encoder positions, each of 20 ms."
        )

    def __init__(self, options: Options, channels: int, height: int) -> None:
        width = options.vector_size("src")
        super().__init__(width, strides=(height, 2))
        self.conv1 = nn.Conv1d(height, width, 3, padding=1)
        self.conv2 = nn.Conv1d(width, width, 3, stride=2, padding=1)
        self.positions = nn.Embedding(options.audio_positions, width).requires_grad_(False)
        self.augment, self.dropout = SpecAugment(options, _MASKED_FRAMES), Dropout(options.dropout)

    def prepare(self, images: Images) -> Tensor:
        """Masks of time fall on a clip's sound, and not on the silence that pads it."""
        if not (self.training and self.augment.masks):
            return images.data
        x, is_real = images.data[:, 0], images.layout.mask
        floor = x.amin(dim=1).masked_fill(~is_real, torch.inf).amin(dim=1, keepdim=True)
        is_heard = (x.amax(dim=1) > floor) & is_real  # [B, frames]
        return self.augment(images, (is_heard * torch.arange(1, x.shape[2] + 1, device=x.device)).amax(dim=1))

    def embed(self, images: Images) -> Packed:
        """From here on, a batch's shorter clips cost only their own frames."""
        frames = images.layout
        x = F.gelu(self.conv1(self.prepare(images)[:, 0].to(self.conv1.weight.dtype)))  # [B, D, frames]
        if frames.tokens < frames.host_mask.size:
            x = torch.where(frames.mask[:, None], x, 0)  # as beyond the end of a clip that is alone
        layout = Layout(-(-frames.host_lengths // 2), frames.device)
        x = F.gelu(layout.pack(self.conv2(x).mT))  # [N, D]
        return Packed(self.dropout(x + self.positions(layout.positions)), layout)
