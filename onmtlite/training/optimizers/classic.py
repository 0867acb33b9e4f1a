"""OpenNMT's optimizers. All but Adadelta and Adafactor update in one fused pass."""

from typing import Any

import torch
from pydantic import Field
from torch import nn

from onmtlite import options
from onmtlite.registry import optimizers

Groups = list[
    dict[str, Any]
]  # torch's parameter groups: the model's weights, or this process's share of them


@optimizers.register("sgd")
class Sgd(torch.optim.SGD):
    class Options(options.Options):
        pass

    def __init__(self, options: Options, model: nn.Module, groups: Groups) -> None:
        super().__init__(groups, fused=True)


@optimizers.register("adam")
class Adam(torch.optim.AdamW):
    class Options(options.Options):
        """Optimizer."""

        adam_beta1: float = Field(0.9, ge=0, lt=1, description="Adam's decay of the mean gradient.")
        adam_beta2: float = Field(0.999, ge=0, lt=1, description="Adam's decay of the squared gradient.")
        adam_eps: float = Field(1e-9, gt=0, description="Added to Adam's denominator.")
        weight_decay: float = Field(0.0, ge=0, description="Decoupled weight decay, as in AdamW.")

    def __init__(self, options: Options, model: nn.Module, groups: Groups) -> None:
        betas = options.adam_beta1, options.adam_beta2
        super().__init__(
            groups,
            betas=betas,
            eps=options.adam_eps,
            weight_decay=options.weight_decay,
            fused=True,
        )


@optimizers.register("adagrad")
class Adagrad(torch.optim.Adagrad):
    class Options(options.Options):
        """Optimizer."""

        adagrad_accumulator_init: float = Field(0.0, ge=0, description="Adagrad's first sum of squares.")

    def __init__(self, options: Options, model: nn.Module, groups: Groups) -> None:
        fused = next(model.parameters()).is_cpu or None  # older releases of torch fuse it only there
        super().__init__(groups, initial_accumulator_value=options.adagrad_accumulator_init, fused=fused)


@optimizers.register("adadelta")
class Adadelta(torch.optim.Adadelta):
    class Options(options.Options):
        pass

    def __init__(self, options: Options, model: nn.Module, groups: Groups) -> None:
        super().__init__(groups)


@optimizers.register("adafactor")
class Adafactor(torch.optim.Adafactor):
    class Options(options.Options):
        pass

    def __init__(self, options: Options, model: nn.Module, groups: Groups) -> None:
        super().__init__(groups)
