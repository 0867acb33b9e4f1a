"""The assembled model."""

from torch import nn

from onmtlite.batch import Batch, Decoded, Loss, Memory, Packed
from onmtlite.models.decoders.base import Decoder
from onmtlite.models.embeddings.base import Embeddings
from onmtlite.models.encoders.base import Encoder
from onmtlite.models.generators.base import Generator


class Seq2Seq(nn.Module):
    def __init__(
        self,
        src_embeddings: Embeddings,
        tgt_embeddings: Embeddings,
        encoder: Encoder,
        decoder: Decoder,
        generator: Generator,
    ) -> None:
        super().__init__()
        self.src_embeddings = src_embeddings
        self.tgt_embeddings = tgt_embeddings
        self.encoder = encoder
        self.decoder = decoder
        self.generator = generator

    def encode(self, src: Packed) -> Memory:
        return self.encoder(Packed(self.src_embeddings(src.data, src.layout.positions), src.layout))

    def decode(self, batch: Batch, attention: bool = False) -> Decoded:
        """The decoder's output at every position of the given target."""
        state = self.decoder.start(self.encode(batch.src), attention=attention)
        layout = batch.tgt_in.layout
        return self.decoder(Packed(self.tgt_embeddings(batch.tgt_in.data, layout.positions), layout), state)

    def forward(self, batch: Batch) -> Loss:
        return self.generator.loss(self.decode(batch), batch)
