"""The linear layer."""

from torch import Tensor, nn

from onmtlite.models.layers.matmul import Product, linear


class Linear(nn.Linear):
    """With `parts`, that many projections of the same input side by side, in one product."""

    def __init__(self, input_size: int, output_size: int, bias: bool = True, parts: int = 1) -> None:
        super().__init__(input_size, parts * output_size, bias)
        self.parts = parts

    def forward(self, input: Tensor, product: Product = linear) -> Tensor:
        return product(input, self.weight, self.bias)


def resize(input_size: int, output_size: int) -> nn.Module:
    """A projection between two widths, or nothing if they are equal."""
    return nn.Identity() if input_size == output_size else Linear(input_size, output_size, bias=False)
