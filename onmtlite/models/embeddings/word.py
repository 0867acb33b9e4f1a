"""Word vectors, with sinusoidal positions if asked."""

import torch
from torch import Tensor

from onmtlite.models.embeddings.base import Embeddings
from onmtlite.models.layers.dropout import Dropout
from onmtlite.models.shared_options import InputOptions
from onmtlite.registry import embeddings


@embeddings.register("word")
class WordEmbeddings(Embeddings):
    class Options(Embeddings.Options, InputOptions):
        pass

    def __init__(self, options: Options, side: str, vocab_size: int) -> None:
        size = options.vector_size(side)
        super().__init__(vocab_size, word_size=size, output_size=size)
        self.position_encoding = options.position_encoding
        self.dropout = Dropout(options.dropout)

    def forward(self, ids: Tensor, positions: Tensor) -> Tensor:
        x = self.words(ids)
        if self.position_encoding:
            x = sinusoids(positions, self.output_size).add(x, alpha=self.output_size**0.5)
        return self.dropout(x)


def sinusoids(positions: Tensor, size: int) -> Tensor:
    """Sines in the even columns and cosines in the odd ones. With no table, no position is too far."""
    column = torch.arange(size, device=positions.device)
    odd = column % 2
    return torch.addcmul(odd * (torch.pi / 2), positions[:, None], 10000 ** ((odd - column) / size)).sin_()
