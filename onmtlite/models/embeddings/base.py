"""What every embedding layer provides."""

from torch import Tensor, nn

from onmtlite import options

__all__ = ["Embeddings"]


class Embeddings(nn.Module):
    """Built from (options, side, vocab_size), where side is "src" or "tgt"."""

    class Options(options.Options):
        pass

    def __init__(self, vocab_size: int, word_size: int, output_size: int) -> None:
        super().__init__()
        self.words = nn.Embedding(vocab_size, word_size)  # the table that may be shared and tied
        nn.init.normal_(self.words.weight, std=word_size**-0.5)
        self.output_size = output_size

    def forward(self, ids: Tensor, positions: Tensor) -> Tensor:
        """[N], [N] → [N, output_size]"""
        raise NotImplementedError
