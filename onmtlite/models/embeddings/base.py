"""What every embedding layer provides."""

import torch.nn.functional as F
from torch import Tensor, nn

from onmtlite import options
from onmtlite.batch import Packed
from onmtlite.errors import UserError

__all__ = ["Embeddings"]


class Embeddings(nn.Module):
    """Built from (options, side, vocab_sizes): "src" or "tgt", and the sizes for words and each feature."""

    class Options(options.Options):
        pass

    max_length: int | None = None  # of a sequence, if positions are learned
    _is_sparse = False

    def __init__(self, vocab_size: int, word_size: int, output_size: int) -> None:
        super().__init__()
        self.words = nn.Embedding(vocab_size, word_size)  # the embedding that may be shared and tied
        nn.init.normal_(self.words.weight, std=word_size**-0.5)
        self.output_size = output_size

    def forward(self, ids: Tensor, positions: Tensor) -> Tensor:
        """[N] or, with features, [N, 1 + F], and [N] → [N, output_size]"""
        raise NotImplementedError

    def use_sparse_gradient(self) -> None:
        """For words tied to the output layer: add only the rows that were used to that layer's gradient."""
        self._is_sparse = True
        self.words.weight.register_post_accumulate_grad_hook(_make_gradient_dense)

    def _look_up(self, ids: Tensor) -> Tensor:
        return F.embedding(ids, self.words.weight, sparse=self._is_sparse and ids.is_cpu)

    def require_length(self, length: int) -> None:
        if self.max_length and length > self.max_length:
            raise UserError(
                f"This model has positions for {self.max_length} tokens, and was given {length}. "
                "Split or leave out such long lines, or lower -max_length."
            )

    def embed(self, tokens: Packed) -> Packed:
        self.require_length(tokens.layout.longest)
        return Packed(self(tokens.data, tokens.layout.positions), tokens.layout)


def _make_gradient_dense(weight: Tensor) -> None:
    """It is dense already, unless the loss left the output layer out."""
    if weight.grad is not None and weight.grad.is_sparse:
        weight.grad = weight.grad.to_dense()
