"""The linear layer, and its LoRA adapters."""

from collections.abc import Collection
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from onmtlite.models.layers.dropout import dropout
from onmtlite.models.layers.matmul import Matmul, MatmulModule
from onmtlite.models.layers.packed_matmul import PackedMatmul


class LoraAdapter(nn.Module):
    """Adds `up @ down` to a weight. That starts as zero."""

    def __init__(self, weight: Tensor, rank: int) -> None:
        super().__init__()
        outputs, inputs = weight.shape
        self.down = nn.Parameter(weight.new_empty(rank, inputs).uniform_(-(inputs**-0.5), inputs**-0.5))
        self.up = nn.Parameter(weight.new_zeros(outputs, rank))


class Linear(nn.Linear, MatmulModule):
    """With `parts`, that many projections of the same input side by side, in one matmul."""

    def __init__(self, input_size: int, output_size: int, bias: bool = True, parts: int = 1) -> None:
        super().__init__(input_size, parts * output_size, bias)
        self.parts = parts
        self.names: tuple[str, ...] = ()
        self.adapters: nn.ModuleDict | None = None
        self._unbiased: str | None = None

    @classmethod
    def named(
        cls,
        names: tuple[str, ...],
        input_size: int,
        output_size: int,
        bias: bool,
        unbiased: str | None = None,
    ) -> Self:
        """With a part for each name, by which LoRA chooses. The `unbiased` part ignores its bias."""
        layer = cls(input_size, output_size, bias, len(names))
        layer.names, layer._unbiased = names, unbiased if bias and unbiased in names else None
        return layer

    def forward(self, input: Tensor, matmul: Matmul | None = None) -> Tensor:
        bias: Tensor = self.bias
        if self._unbiased:
            parts = zip(self.names, bias.chunk(self.parts), strict=True)
            bias = torch.cat([part * 0 if name == self._unbiased else part for name, part in parts])
        output = (matmul or self.matmul)(input, self.weight, bias)
        if not self.adapters:
            return output
        down, up = self._low_rank()
        thin = F.linear(dropout(input, self._lora_dropout if self.training else 0.0), down)
        return torch.addmm(output, thin, up.T, alpha=self._lora_scale)

    def add_adapters(self, names: Collection[str], rank: int, scale: float, dropout: float) -> None:
        parts = zip(self.names, self.weight.chunk(self.parts), strict=False)
        if adapters := {name: LoraAdapter(weight, rank) for name, weight in parts if name in names}:
            self.adapters, self._lora_scale, self._lora_dropout = nn.ModuleDict(adapters), scale, dropout

    @torch.no_grad()
    def merge_adapters(self) -> None:
        if self.adapters:
            down, up = self._low_rank()
            self.weight.add_(up.float() @ down.float(), alpha=self._lora_scale)
            self.adapters = None

    def freeze(self) -> None:
        self.merge_adapters()
        if self._unbiased:
            self.bias.chunk(self.parts)[self.names.index(self._unbiased)].zero_()
            self._unbiased = None
        super().freeze()

    def packed(self) -> PackedMatmul | None:
        """If the weight is frozen, and the CPU's kernel multiplies by it."""
        of_weight = getattr(self.matmul, "packed", None)
        return of_weight(self.weight) if of_weight else None

    def _low_rank(self) -> tuple[Tensor, Tensor]:
        """All adapters as one, whose `up` is block-diagonal."""
        assert self.adapters
        no_columns = self.weight.new_empty(self.out_features // self.parts, 0)
        adapters = {name: each for name, each in self.adapters.items() if isinstance(each, LoraAdapter)}
        ups = [adapters[name].up if name in adapters else no_columns for name in self.names]
        return torch.cat([adapter.down for adapter in adapters.values()]), torch.block_diag(*ups)


def resize(input_size: int, output_size: int) -> nn.Module:
    """A projection between two widths, or nothing if they are equal."""
    return nn.Identity() if input_size == output_size else Linear(input_size, output_size, bias=False)
