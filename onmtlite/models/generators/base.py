"""What every generator provides."""

from typing import Any

from pydantic import Field
from torch import Tensor, nn

from onmtlite import options
from onmtlite.batch import Batch, Decoded, Loss, Memory, Source, State
from onmtlite.models.encoders.base import MemoryShape
from onmtlite.models.layers.linear import Linear
from onmtlite.vocab import SpecialIds

__all__ = ["Generator"]


class Generator(nn.Module):
    """Built from (options, input_size, vocab_size, the encoder's `MemoryShape`).

    It owns the loss, so [N, V] logits need never exist.
    """

    class Options(options.Options):
        """Model."""

        generator_bias: bool = Field(True, description="The output layer has a bias.")

    copies = False  # true if `log_probs` has columns for source words
    needs_attention = False  # the decoder's
    specials = SpecialIds()  # of the target; the model sets them

    def __init__(self, options: Options, input_size: int, vocab_size: int, memory: MemoryShape) -> None:
        super().__init__()
        self.projection = Linear(input_size, vocab_size, options.generator_bias)  # its weight may be tied

    def start(self, memory: Memory, src: Source) -> State | None:
        """What the methods below need of the source, if anything."""
        return None

    def loss(self, decoded: Decoded, batch: Batch, state: Any) -> Loss:
        raise NotImplementedError

    def target_log_probs(self, decoded: Decoded, batch: Batch, state: Any) -> Tensor:
        """[N]: the log-probability of each target token."""
        raise NotImplementedError

    def log_probs(self, decoded: Decoded, state: Any) -> Tensor:
        """[R, V], and a column for each source position if the generator copies."""
        raise NotImplementedError
