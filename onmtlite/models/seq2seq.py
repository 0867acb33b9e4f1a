"""The assembled model."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from onmtlite.batch import Batch, Decoded, Loss, Memory, Packed, Source, State, Text
from onmtlite.models.decoders.base import Decoder
from onmtlite.models.embeddings.base import Embeddings
from onmtlite.models.encoders.base import Encoder
from onmtlite.models.front_ends.base import FrontEnd
from onmtlite.models.generators.base import Generator
from onmtlite.models.transformer.stack import TransformerDecoder, TransformerEncoder
from onmtlite.vocab import SpecialIds


@dataclass(frozen=True)
class StepState:
    decoder: State
    generator: State | None

    def select(self, rows: Tensor, sentences: Tensor | None) -> None:
        self.decoder.select(rows, sentences)
        if self.generator:
            self.generator.select(rows, sentences)


class Seq2Seq(nn.Module):
    def __init__(
        self,
        src_embeddings: Embeddings | FrontEnd,
        tgt_embeddings: Embeddings,
        encoder: Encoder,
        decoder: Decoder,
        generator: Generator,
        ctc: nn.Linear | None,
        specials: SpecialIds = SpecialIds(),
    ) -> None:
        super().__init__()
        self.src_embeddings = src_embeddings
        self.tgt_embeddings = tgt_embeddings
        self.encoder = encoder
        self.decoder = decoder
        self.generator = generator
        self.ctc = ctc  # from the memory to target tokens; <blank> is CTC's blank
        self.specials = generator.specials = specials

    @property
    def is_transformer(self) -> bool:
        return isinstance(self.encoder, TransformerEncoder) and isinstance(self.decoder, TransformerDecoder)

    @property
    def reads_text(self) -> bool:
        return not isinstance(self.src_embeddings, FrontEnd)

    @property
    def max_source_length(self) -> int | None:
        """The most tokens that it can read, if its positions are learned."""
        return getattr(self.src_embeddings, "max_length", None)

    @property
    def max_target_length(self) -> int | None:
        """The same for the decoder's input, which begins with the start token."""
        return self.tgt_embeddings.max_length

    def prepare(self, batch: Batch, is_half: bool = False) -> Batch:
        """Put on the device what the layers need of the batch's layouts, so that `forward` copies nothing.

        It reads no weight, so a prefetch thread may call it. `is_half` says that `forward` will run in bf16
        or fp16. With images and audio the rest waits for `forward`, where the front end makes the layout.
        """
        tgt, src = batch.tgt_in.layout, batch.src.layout
        tgt.prepare()
        if isinstance(batch.src, Text):
            src.prepare()
            self.encoder.prepare(src, is_half)
            self.decoder.prepare(tgt, src, is_half)
        return batch

    def encode(self, src: Any) -> Memory:
        return self.encoder(self.src_embeddings.embed(src))

    def decode(self, memory: Memory, tgt_in: Packed, attention: bool = False) -> Decoded:
        """The decoder's output at every position of a given target."""
        state = self.decoder.start(memory, attention or self.generator.needs_attention)
        return self.decoder(self.tgt_embeddings.embed(tgt_in), state)

    def forward(self, batch: Batch) -> Loss:
        memory = self.encode(batch.src)
        return self.generator.loss(
            self.decode(memory, batch.tgt_in), batch, self.generator.start(memory, batch.src)
        )

    def score(self, batch: Batch, attention: bool = False) -> tuple[Tensor, Decoded]:
        """The log-probability of each target token [N], and what it came from."""
        memory = self.encode(batch.src)
        decoded = self.decode(memory, batch.tgt_in, attention)
        return self.generator.target_log_probs(
            decoded, batch, self.generator.start(memory, batch.src)
        ), decoded

    def start(self, memory: Memory, src: Source, attention: bool = False) -> StepState:
        decoder = self.decoder.start(memory, attention or self.generator.needs_attention)
        return StepState(decoder, self.generator.start(memory, src))

    def step(self, tokens: Tensor, position: int, state: StepState) -> tuple[Tensor, Decoded]:
        """Each row's last token [R] → the log-probabilities of its next, and what they came from."""
        self.tgt_embeddings.require_length(position + 1)
        x = self.tgt_embeddings(self.readable(tokens), torch.full_like(tokens, position))
        decoded = self.decoder.step(x, state.decoder)
        return self.generator.log_probs(decoded, state.generator), decoded

    def readable(self, tokens: Tensor) -> Tensor:
        """A word copied from outside the vocabulary is read back as <unk>."""
        return tokens.masked_fill(tokens >= self.tgt_embeddings.words.num_embeddings, self.specials.unk)
