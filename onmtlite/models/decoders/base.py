"""What every decoder provides."""

from typing import Any

from torch import Tensor, nn

from onmtlite import options
from onmtlite.batch import Decoded, Layout, Memory, Packed, State
from onmtlite.errors import UserError

__all__ = ["Decoder"]


class Decoder(nn.Module):
    """Built from (options, input_size, the encoder's `MemoryShape`). The caller owns its `State`."""

    class Options(options.Options):
        pass

    needs_positions = False  # true if it cannot tell the order of its input by itself
    has_attention = True  # to give when `start` asks for it
    reads_final_state = False  # of an RNN encoder

    def __init__(self, output_size: int) -> None:
        super().__init__()
        self.output_size = output_size

    def require_attention(self, flag: str) -> None:
        if not self.has_attention:
            raise UserError(f"{flag} needs attention, and this model's decoder has none.")

    def prepare(self, tgt: Layout, src: Layout, is_half: bool) -> None:
        """Optional: ask the layouts now for what `forward` will need of them. See `Seq2Seq.prepare`."""

    def start(self, memory: Memory, attention: bool = False) -> State:
        """The state before the first position, with one row for each sentence."""
        raise NotImplementedError

    def forward(self, tgt: Packed, state: Any) -> Decoded:
        """The whole target at once, from a new state."""
        raise NotImplementedError

    def step(self, x: Tensor, state: Any) -> Decoded:
        """One position [R, E], which advances `state`. Must agree with `forward`."""
        raise NotImplementedError
