"""A new model's weights."""

import torch
from pydantic import Field
from torch import nn

from onmtlite.models.layers.linear import LoraAdapter
from onmtlite.options import Options


class InitOptions(Options):
    """Initial weights (norms always start as the identity)."""

    param_init: float = Field(
        0.1, ge=0, description="Draw weights uniformly within ± this; 0 scales each layer's by its width."
    )
    param_init_glorot: bool = Field(False, description="Xavier-uniform matrices and zero biases instead.")

    def idle(self) -> set[str]:
        return {"param_init"} if self.param_init_glorot and self.param_init else set()


@torch.no_grad()
def initialize(model: nn.Module, options: InitOptions) -> None:
    for module in model.modules():
        if isinstance(module, nn.LayerNorm | nn.RMSNorm | nn.BatchNorm1d | LoraAdapter):
            continue
        for name, weight in module.named_parameters(recurse=False):
            if not options.param_init_glorot:
                if options.param_init:
                    weight.uniform_(-options.param_init, options.param_init)
            elif weight.dim() > 1:
                for matrix in weight.chunk(getattr(module, "parts", 1)):
                    nn.init.xavier_uniform_(matrix)
            elif name.startswith("bias"):
                weight.zero_()
