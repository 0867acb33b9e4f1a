"""LayerNorm and RMSNorm."""

from typing import Literal

from pydantic import Field
from torch import nn

from onmtlite.options import Options


class NormOptions(Options):
    """Norms."""

    layer_norm: Literal["standard", "rms"] = Field("standard", description="LayerNorm or RMSNorm.")
    norm_eps: float = Field(1e-6, gt=0, lt=1, description="The epsilon that norms add to the variance.")


def layer_norm(width: int, options: NormOptions | None = None) -> nn.LayerNorm | nn.RMSNorm:
    options = options or NormOptions()
    return (nn.RMSNorm if options.layer_norm == "rms" else nn.LayerNorm)(width, eps=options.norm_eps)
