"""Muon (Jordan et al. 2024): momentum whose matrix is orthogonalised before each update."""

from collections import defaultdict
from typing import Any

import torch
from pydantic import Field
from torch import Tensor, nn

from onmtlite.models.generators.base import Generator
from onmtlite.registry import optimizers
from onmtlite.training.optimizers.classic import Adam, Groups

_NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)
_ITERATIONS = 5
_ADAM_UPDATE_SIZE = 0.2  # matching it lets one learning rate serve both kinds of weight


@optimizers.register("muon")
class Muon(Adam):
    """Muon for the hidden matrices; AdamW for embeddings, the output layer and vectors.

    torch's own Muon takes matrices only and works in bfloat16, which most CPUs emulate slowly.
    """

    class Options(Adam.Options):
        """Optimiser."""

        muon_momentum: float = Field(0.95, ge=0, lt=1, description="Muon's decay of the mean gradient.")

    def __init__(self, options: Options, model: nn.Module, groups: Groups) -> None:
        super().__init__(options, model, groups)
        self._step_supports_amp_scaling = False  # its own part of a step cannot skip itself
        own = {weight for group in self.param_groups for weight in group["params"]}
        self._momentum = options.muon_momentum
        tables = [module for module in model.modules() if isinstance(module, nn.Embedding | Generator)]
        for_adam = {weight for table in tables for weight in table.parameters()}
        self._parts = {
            weight: getattr(module, "parts", 1)
            for module in model.modules()
            for weight in module.parameters(recurse=False)
            if weight.dim() > 1 and min(weight.shape[:2]) > 1 and weight in own and weight not in for_adam
        }

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        rate, decay = self.param_groups[0]["lr"], self.param_groups[0]["weight_decay"]
        by_shape: dict[torch.Size, list[tuple[Tensor, Tensor]]] = defaultdict(list)
        for weight, parts in self._parts.items():
            if weight.grad is not None:
                direction = self._look_ahead(weight, weight.grad).reshape(parts, len(weight) // parts, -1)
                by_shape[direction.shape[1:]].append((weight, direction))
                weight.grad = None  # so that Adam passes it over
        for shape, pairs in by_shape.items():
            updates = orthogonalize(torch.cat([direction for _, direction in pairs]))
            for (matrix, _), update in zip(pairs, updates.split([len(d) for _, d in pairs]), strict=True):
                size = _ADAM_UPDATE_SIZE * max(shape) ** 0.5
                matrix.mul_(1 - rate * decay).sub_(update.reshape(matrix.shape), alpha=rate * size)
        super().step()

    def _look_ahead(self, weight: Tensor, grad: Tensor) -> Tensor:
        """Nesterov's momentum."""
        state = self.state[weight]
        if not state:
            state.update(
                step=torch.zeros(()), momentum=torch.zeros_like(weight)
            )  # Adam's loader wants a step
        return grad.lerp_(state["momentum"].lerp_(grad, 1 - self._momentum), self._momentum)


def orthogonalize(matrices: Tensor) -> Tensor:
    """Move the singular values of each matrix of [K, rows, columns] close to 1."""
    is_tall = matrices.shape[1] > matrices.shape[2]
    x = matrices.mT if is_tall else matrices
    x = x / (x.norm(dim=(1, 2), keepdim=True) + 1e-12)
    a, b, c = _NEWTON_SCHULZ
    for _ in range(_ITERATIONS):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x.mT if is_tall else x
