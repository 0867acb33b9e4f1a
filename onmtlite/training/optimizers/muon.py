"""Muon (Jordan et al. 2024): momentum whose matrix is orthogonalised before each update."""

from collections import defaultdict
from typing import Any

import torch
from pydantic import Field
from torch import Tensor, nn

from onmtlite.models.generators.base import Generator
from onmtlite.models.layers.private_ops import for_each
from onmtlite.registry import optimizers
from onmtlite.runtime.devices import has_fast_bf16
from onmtlite.training.optimizers.classic import Adam, Groups

# Each odd quintic is the closest to 1 on the range that the one before leaves, starting from 0.012 to 1 and
# with 2% to spare above (the method of Amsel et al. 2025). The last leaves 0.77 to 1.23.
_QUINTICS = ((7.8659, -21.9974, 15.6024), (3.4950, -2.5206, 0.4826), (2.5316, -1.8124, 0.4092))
_ADAM_UPDATE_SIZE = 0.2  # matching it lets one learning rate serve both kinds of weight


@optimizers.register("muon")
class Muon(Adam):
    """Muon for the hidden matrices; AdamW for embeddings, the output layer and vectors.

    torch's own Muon takes matrices only and works in bfloat16, which most CPUs emulate slowly.
    """

    class Options(Adam.Options):
        """Optimizer."""

        muon_momentum: float = Field(0.95, ge=0, lt=1, description="Muon's decay of the mean gradient.")

    def __init__(self, options: Options, model: nn.Module, groups: Groups) -> None:
        super().__init__(options, model, groups)
        own = {weight for group in self.param_groups for weight in group["params"]}
        self._momentum = options.muon_momentum
        embeddings = [module for module in model.modules() if isinstance(module, nn.Embedding | Generator)]
        for_adam = {weight for module in embeddings for weight in module.parameters()}
        self._parts: dict[Tensor, int] = {
            weight: getattr(module, "parts", 1)
            for module in model.modules()
            for weight in module.parameters(recurse=False)
            if weight.dim() > 1 and min(weight.shape[:2]) > 1 and weight in own and weight not in for_adam
        }

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        rate, decay = self.param_groups[0]["lr"], self.param_groups[0]["weight_decay"]
        # As in a fused step, `found_inf` skips the update by arithmetic, so that a GPU is not waited for.
        found_inf = getattr(self, "found_inf", None)
        skips = self.param_groups[0]["params"][0].new_zeros(()) if found_inf is None else found_inf
        by_shape: dict[tuple[int, int], list[Tensor]] = defaultdict(list)
        for weight, parts in self._parts.items():
            if weight.grad is not None:
                by_shape[len(weight) // parts, weight[0].numel()].append(weight)
        for shape, weights in by_shape.items():
            directions = torch.cat(
                [grad.reshape(-1, *shape) for grad in self._look_ahead(weights, skips > 0)]
            )
            updates = (
                orthogonalize(directions)
                .contiguous()
                .mul_(1 - skips)
                .split([self._parts[w] for w in weights])
            )
            for_each("mul_", weights, torch.where(skips > 0, 1.0, 1 - rate * decay))
            for_each(
                "sub_",
                weights,
                [update.view(weight.shape) for update, weight in zip(updates, weights, strict=True)],
                alpha=rate * _ADAM_UPDATE_SIZE * max(shape) ** 0.5,
            )
        super().step()

    def _look_ahead(self, weights: list[Tensor], skips: Tensor) -> list[Tensor]:
        """Nesterov's momentum. It takes the gradients away, so that Adam passes these weights over."""
        grads: list[Any] = [weight.grad for weight in weights]
        for weight in weights:
            weight.grad = None
            if not self.state[weight]:  # Adam's loader wants a step
                self.state[weight].update(step=torch.zeros(()), momentum=torch.zeros_like(weight))
        momenta = [self.state[weight]["momentum"] for weight in weights]
        for grad, momentum in zip(grads, momenta, strict=True):
            torch.where(skips, momentum, grad, out=grad)
        for_each("lerp_", momenta, grads, 1 - self._momentum)
        for_each("lerp_", grads, momenta, self._momentum)
        return grads


def orthogonalize(matrices: Tensor) -> Tensor:
    """Move the singular values of each matrix of [K, rows, columns] close to 1."""
    is_tall = matrices.shape[1] > matrices.shape[2]
    x = matrices.mT if is_tall else matrices
    x = x / (x.norm(dim=(1, 2), keepdim=True) + 1e-12)
    x = x.half() if x.is_cuda else x
    for number, (a, b, c) in enumerate(_QUINTICS):
        if number and x.is_cpu and has_fast_bf16(x.device):  # it is too coarse for the first quintic
            x = x.bfloat16()
        gram = x @ x.mT
        if not number:  # the Gram matrix bounds the largest singular value far more closely than the norm did
            bound = gram.to(matrices.dtype).norm(dim=(1, 2), keepdim=True) + 1e-12
            gram, x = gram.div_(bound), x.mul_(bound.rsqrt())
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return (x.mT if is_tall else x).to(matrices.dtype)
