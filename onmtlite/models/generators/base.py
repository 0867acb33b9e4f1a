"""What every generator provides."""

from torch import Tensor, nn

from onmtlite import options
from onmtlite.batch import Batch, Decoded, Loss
from onmtlite.models.layers.linear import Linear

__all__ = ["Generator"]


class Generator(nn.Module):
    """Built from (options, input_size, vocab_size). It owns the loss, so [N, V] logits need never exist."""

    class Options(options.Options):
        pass

    def __init__(self, input_size: int, vocab_size: int) -> None:
        super().__init__()
        self.projection = Linear(input_size, vocab_size)  # the weight that may be tied to the embeddings

    def loss(self, decoded: Decoded, batch: Batch) -> Loss:
        raise NotImplementedError

    def target_log_probs(self, decoded: Decoded, batch: Batch) -> Tensor:
        """[N]: the log-probability of each target token."""
        raise NotImplementedError

    def log_probs(self, decoded: Decoded) -> Tensor:
        """[R, V]"""
        raise NotImplementedError
