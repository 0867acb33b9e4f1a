"""LoRA (Hu et al. 2021): train a low-rank update of some projections, and freeze all other weights."""

from typing import Annotated, Literal

from pydantic import Field
from torch import nn

from onmtlite.errors import UserError
from onmtlite.models.layers.linear import Linear
from onmtlite.options import ADJUSTABLE, Options

Projection = Literal["query", "key", "value", "output", "gate", "widen", "narrow"]


class LoraOptions(Options):
    """LoRA."""

    lora_rank: int = Field(
        0, ge=0, le=4096, description="Freeze the model, and train LoRA adapters of this rank; 0 is off."
    )
    lora_alpha: float = Field(16.0, gt=0, description="An adapter's update is scaled by this over the rank.")
    lora_dropout: Annotated[float, ADJUSTABLE] = Field(
        0.0, ge=0, lt=1, description="Dropout on the adapters' input."
    )
    lora_layers: list[Projection] = Field(
        ["query", "value"],
        description="The projections that get adapters: four of attention, and three of feed-forward layers.",
    )

    @property
    def has_adapters(self) -> bool:
        return self.lora_rank > 0 and bool(self.lora_layers)

    def idle(self) -> set[str]:
        return set() if self.has_adapters else set(LoraOptions.model_fields)


def add_adapters(model: nn.Module, options: LoraOptions) -> None:
    """Afterwards only the adapters require a gradient. They change no output until they are trained."""
    layers = [module for module in model.modules() if isinstance(module, Linear)]
    present = {name for layer in layers for name in layer.names}
    if not present:
        raise UserError("-lora_rank adapts the layers of a Transformer, and this model has none.")
    if missing := [name for name in options.lora_layers if name not in present]:
        raise UserError(f"-lora_layers: this model has no {missing[0]}; it has {', '.join(sorted(present))}.")
    model.requires_grad_(False)
    scale = options.lora_alpha / options.lora_rank
    for layer in layers:
        layer.add_adapters(options.lora_layers, options.lora_rank, scale, options.lora_dropout)


def merge_adapters(model: nn.Module) -> None:
    """Fold any adapters into their weights, which leaves the model that -lora_rank 0 describes."""
    for layer in [module for module in model.modules() if isinstance(module, Linear)]:
        layer.merge_adapters()
