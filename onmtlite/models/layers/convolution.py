"""Gated convolutions over packed tokens (Gehring et al. 2017), as pre-norm residual sublayers."""

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from onmtlite.batch import Layout
from onmtlite.models.layers.dropout import Dropout
from onmtlite.models.layers.linear import Linear
from onmtlite.models.layers.norm import layer_norm
from onmtlite.models.shared_options import StackOptions


class ConvolutionOptions(StackOptions):
    """CNN."""

    cnn_kernel_width: int = Field(3, gt=0, le=101, description="Positions that each convolution sees.")


class Window:
    """Each token's `size` neighbours, from `before` positions back, with zeros outside its sentence."""

    def __init__(self, layout: Layout, size: int, before: int) -> None:
        self._size, self._before = size, before
        seen = layout.positions[:, None] + torch.arange(-before, size - before, device=layout.device)
        self._inside = ((seen >= 0) & (seen < layout.lengths[layout.rows, None]))[..., None].float()

    def __call__(self, x: Tensor) -> Tensor:
        """[N, D] → [N, size, D]"""
        padded = F.pad(x, (0, 0, self._before, self._size - 1 - self._before))
        return (
            torch.stack([padded[shift : shift + len(x)] for shift in range(self._size)], dim=1) * self._inside
        )


class GatedConvolution(nn.Module):
    def __init__(self, options: ConvolutionOptions) -> None:
        super().__init__()
        self.size = options.cnn_kernel_width
        self.norm = layer_norm(options.width)
        self.mix = Linear(self.size * options.width, options.width, parts=2)
        self.dropout = Dropout(options.dropout)

    def forward(self, x: Tensor, window: Window) -> Tensor:
        return self._add(x, window(self.norm(x)))

    def step(self, x: Tensor, past: Tensor) -> tuple[Tensor, Tensor]:
        """One position, given the [R, size - 1, D] inputs before it; also returns those for the next."""
        seen = torch.cat([past, self.norm(x)[:, None]], dim=1)
        return self._add(x, seen), seen[:, 1:]

    def _add(self, x: Tensor, seen: Tensor) -> Tensor:
        return x + self.dropout(F.glu(self.mix(seen.flatten(1))))
