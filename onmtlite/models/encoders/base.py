"""What every encoder provides."""

from dataclasses import dataclass

from torch import nn

from onmtlite import options
from onmtlite.batch import Layout, Memory, Packed

__all__ = ["Encoder", "MemoryShape"]


@dataclass(frozen=True)
class MemoryShape:
    """What a decoder must know, when it is built, of the `Memory` that it will be given."""

    size: int
    final_parts: int = 0  # tensors in `Memory.final`
    final_layers: int = 0


class Encoder(nn.Module):
    """Built from (options, input_size)."""

    class Options(options.Options):
        pass

    needs_positions = False  # true if it cannot tell the order of its input by itself

    def __init__(self, output_size: int, final_parts: int = 0, final_layers: int = 0) -> None:
        super().__init__()
        self.memory_shape = MemoryShape(output_size, final_parts, final_layers)

    def prepare(self, src: Layout, is_half: bool) -> None:
        """Optional: ask the layout now for what `forward` will need of it. See `Seq2Seq.prepare`."""

    def forward(self, src: Packed) -> Memory:
        raise NotImplementedError
