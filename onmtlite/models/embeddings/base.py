"""What every embedding layer provides."""

from torch import Tensor, nn

from onmtlite import options
from onmtlite.batch import Packed

__all__ = ["Embeddings"]


class Embeddings(nn.Module):
    """Built from (options, side, vocab_sizes): "src" or "tgt", and the sizes for words and each feature."""

    class Options(options.Options):
        pass

    def __init__(self, vocab_size: int, word_size: int, output_size: int) -> None:
        super().__init__()
        self.words = nn.Embedding(vocab_size, word_size)  # the table that may be shared and tied
        nn.init.normal_(self.words.weight, std=word_size**-0.5)
        self.output_size = output_size

    def forward(self, ids: Tensor, positions: Tensor) -> Tensor:
        """[N] or, with features, [N, 1 + F], and [N] → [N, output_size]"""
        raise NotImplementedError

    def embed(self, tokens: Packed) -> Packed:
        return Packed(self(tokens.data, tokens.layout.positions), tokens.layout)
