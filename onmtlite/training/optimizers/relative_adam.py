"""Adam with Adafactor's relative step sizes (Shazeer and Stern 2018), for fine-tuning.

A pretrained model's weights differ widely in scale: T5's queries are about 0.05, its other projections 0.5
and its embedding 20. With one absolute rate, the queries are ruined before the embedding has moved.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.adamw import adamw

from onmtlite.models.layers.linear import Linear
from onmtlite.registry import optimizers
from onmtlite.training.optimizers.classic import Adam, Groups

SMALLEST_SCALE = 1e-3  # or a weight that is zero would stay so


@optimizers.register("relative_adam")
class RelativeAdam(Adam):
    """Each weight's rate is multiplied by its root mean square. Projections in one matrix have their own."""

    def __init__(self, options: Adam.Options, model: nn.Module, groups: Groups) -> None:
        super().__init__(options, model, groups)
        self._parts = {layer.weight: layer.parts for layer in model.modules() if isinstance(layer, Linear)}

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            for weight in group["params"]:
                if weight.grad is not None:
                    self._update(weight, weight.grad, group)

    def _update(self, weight: Tensor, grad: Tensor, group: dict[str, Any]) -> None:
        count, state = self._parts.get(weight, 1), self.state[weight]
        if not state:
            state["step"] = weight.new_zeros(count)
            state["exp_avg"], state["exp_avg_sq"] = torch.zeros_like(weight), torch.zeros_like(weight)
        whole = (weight, grad, state["exp_avg"], state["exp_avg_sq"])
        parts = zip(state["step"], *(tensor.chunk(count) for tensor in whole), strict=True)
        for step, part, part_grad, mean, square in parts:
            scale = torch.linalg.vector_norm(part) / part.numel() ** 0.5
            adamw(
                [part],
                [part_grad],
                [mean],
                [square],
                max_exp_avg_sqs=[],
                state_steps=[step],
                fused=True,
                found_inf=getattr(self, "found_inf", None),
                amsgrad=False,
                beta1=group["betas"][0],
                beta2=group["betas"][1],
                lr=group["lr"] * scale.clamp_(min=SMALLEST_SCALE),
                weight_decay=group["weight_decay"],
                eps=group["eps"],
                maximize=False,
            )
