"""What every embedding layer provides."""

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

    def __init__(self, vocab_size: int, word_size: int, output_size: int) -> None:
        super().__init__()
        self.words = nn.Embedding(vocab_size, word_size)  # the embedding that may be shared and tied
        nn.init.normal_(self.words.weight, std=word_size**-0.5)
        self.output_size = output_size

    def forward(self, ids: Tensor, positions: Tensor) -> Tensor:
        """[N] or, with features, [N, 1 + F], and [N] → [N, output_size]"""
        raise NotImplementedError

    def require_length(self, length: int) -> None:
        if self.max_length and length > self.max_length:
            raise UserError(
                f"This model has positions for {self.max_length} tokens, and was given {length}. "
                "Split or leave out such long lines, or lower -max_length."
            )

    def embed(self, tokens: Packed) -> Packed:
        self.require_length(tokens.layout.longest)
        return Packed(self(tokens.data, tokens.layout.positions), tokens.layout)
