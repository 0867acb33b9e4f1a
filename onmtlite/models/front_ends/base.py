"""From a picture or spectrogram to a sequence that any encoder can read, usually by strided convolutions."""

from typing import Self

import numpy as np
import torch
from pydantic import Field, PositiveInt, model_validator
from torch import Tensor, nn

from onmtlite.batch import Images, Layout, Packed
from onmtlite.models.layers.batch_norm import MaskedBatchNorm
from onmtlite.models.layers.dropout import Dropout
from onmtlite.models.layers.linear import Linear
from onmtlite.models.layers.positions import sinusoids
from onmtlite.models.shared_options import InputOptions


class FrontEndOptions(InputOptions):
    """Front end (images and audio)."""

    conv_channels: list[PositiveInt] = Field(
        [32, 64, 128], min_length=1, description="Channels of each 3×3 convolution. Each halves the height."
    )
    subsample: int = Field(
        4, gt=0, description="Pixel columns or frames for each encoder position: 1, 2, 4, ..."
    )

    @property
    def width_stride(self) -> int:
        return self.subsample

    @model_validator(mode="after")
    def _layers_can_subsample(self) -> Self:
        if self.width_stride not in (possible := [2**n for n in range(len(self.conv_channels) + 1)]):
            raise ValueError(
                f"These -conv_channels can subsample by {possible}, and not by {self.width_stride}"
            )
        return self


class ConvolutionBlock(nn.Module):
    def __init__(self, channels_in: int, channels_out: int, width_stride: int) -> None:
        super().__init__()
        self.width_stride = width_stride
        self.convolution = nn.Conv2d(channels_in, channels_out, 3, (2, width_stride), padding=1, bias=False)
        self.norm = MaskedBatchNorm(channels_out)

    def forward(self, images: Images) -> Images:
        """Padding stays zero, as beyond the border of an image that is alone in its batch."""
        x = self.convolution(images.data.contiguous(memory_format=torch.channels_last))
        widths = -(-images.layout.host_lengths // self.width_stride)
        smaller = Images(x, -(-images.heights // 2), Layout(widths, x.device))
        cells = x.permute(0, 2, 3, 1)  # [B, H, W, C]
        normed = self.norm(cells.flatten(0, 2), smaller.real_cells).relu().view(cells.shape)
        return Images(normed.permute(0, 3, 1, 2), smaller.heights, smaller.layout)


class FrontEnd(nn.Module):
    """Built from (options, channels, height)."""

    def __init__(self, output_size: int, strides: tuple[int, int]) -> None:
        super().__init__()
        self.output_size = output_size
        self.strides = strides  # input cells for a position

    def grid(self, height: int, width: int) -> tuple[int, int]:
        """The rows and columns of positions that an input of this size gives."""
        return -(-height // self.strides[0]), -(-width // self.strides[1])

    def embed(self, images: Images) -> Packed:
        raise NotImplementedError


class ConvolutionFrontEnd(FrontEnd):
    """With one height for all inputs, each column becomes a position. With `height` 0, each cell does."""

    class Options(FrontEndOptions):
        pass

    def __init__(self, options: Options, channels: int, height: int) -> None:
        strides = height or 2 ** len(options.conv_channels), options.width_stride
        super().__init__(options.vector_size("src"), strides)
        self.reads_columns = height > 0
        self.position_encoding = options.position_encoding
        self.blocks = nn.ModuleList()
        for number, channels_out in enumerate(options.conv_channels):
            self.blocks.append(
                ConvolutionBlock(channels, channels_out, 2 if 2**number < options.width_stride else 1)
            )
            channels, height = channels_out, -(-height // 2)
        self.projection = Linear(channels * max(height, 1), self.output_size)
        self.dropout = Dropout(options.dropout)

    def prepare(self, images: Images) -> Tensor:
        """The input of the convolutions, augmented in training, and zero in the padding."""
        return images.data

    def embed(self, images: Images) -> Packed:
        images = Images(self.prepare(images), images.heights, images.layout)
        for block in self.blocks:
            images = block(images)
        packed = self._columns(images) if self.reads_columns else self._cells(images)
        return Packed(self.dropout(packed.data), packed.layout)

    def _columns(self, images: Images) -> Packed:
        x = self.projection(images.layout.pack(images.data.permute(0, 3, 2, 1).flatten(2)))
        if self.position_encoding:
            x = x + sinusoids(images.layout.positions, self.output_size)
        return Packed(x, images.layout)

    def _cells(self, images: Images) -> Packed:
        """Cells always carry their row and column, which their order alone would not tell."""
        layout = Layout(images.heights * images.layout.host_lengths, images.data.device)
        x = self.projection(images.data.permute(0, 2, 3, 1).flatten(0, 2).index_select(0, images.real_cells))
        row, column = np.divmod(layout.host_positions, images.layout.host_lengths[layout.host_rows])
        half = self.output_size // 2
        places = [
            sinusoids(layout.tensor(row), half),
            sinusoids(layout.tensor(column), self.output_size - half),
        ]
        return Packed(x + torch.cat(places, dim=1), layout)
