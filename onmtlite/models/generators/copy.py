"""A pointer-generator (See et al. 2017): a gate mixes the vocabulary's softmax with attention."""

from dataclasses import dataclass
from typing import Annotated, Self

import torch
import torch.nn.functional as F
from pydantic import Field, model_validator
from torch import Tensor, nn

from onmtlite.batch import Batch, Decoded, Layout, Loss, Memory, Source, Text
from onmtlite.errors import UserError
from onmtlite.models.encoders.base import MemoryShape
from onmtlite.models.generators.base import Generator
from onmtlite.models.generators.fused_loss import fused_loss
from onmtlite.models.layers.global_attention import (
    Attendable,
    AttentionKind,
    AttentionScores,
    GlobalAttentionOptions,
    by_row,
)
from onmtlite.models.layers.linear import resize
from onmtlite.options import ADJUSTABLE
from onmtlite.registry import generators

_FLOOR = 1e-20
_NEVER = -1e4  # a logit whose probability is 0, without the NaN that -inf would bring to sums


@dataclass
class CopySource:
    ids: Tensor  # [B, S]: `Text.copy_ids`, padded with <unk>, which gets no attention there
    attendable: Attendable | None

    def select(self, rows: Tensor, sentences: Tensor | None) -> None:
        if sentences is not None:
            self.ids = self.ids[sentences]
            self.attendable = self.attendable[sentences] if self.attendable else None


@generators.register("copy")
class CopyGenerator(Generator):
    class Options(Generator.Options, GlobalAttentionOptions):
        """Copying (with -copy_attn)."""

        reuse_copy_attn: bool = Field(
            False, description="Copy by the decoder's attention, not by a second one."
        )
        copy_attn_type: AttentionKind | None = Field(
            None, description="The kind of that second attention; by default -global_attention."
        )
        copy_attn_force: Annotated[bool, ADJUSTABLE] = Field(
            False, description="In training, count only the copy for a word that is in the source."
        )
        copy_loss_by_seqlength: Annotated[bool, ADJUSTABLE] = Field(
            False, description="Divide each sentence's loss by its length."
        )

        def idle(self) -> set[str]:
            if self.reuse_copy_attn:
                return {"global_attention", "global_attention_function"}
            return {"global_attention"} if self.copy_attn_type else set()

        @model_validator(mode="after")
        def _one_attention(self) -> Self:
            if self.reuse_copy_attn and self.copy_attn_type not in (None, self.global_attention):
                raise ValueError(
                    "-copy_attn_type describes a second attention, so leave out -reuse_copy_attn"
                )
            return self

    copies = True

    def __init__(self, options: Options, input_size: int, vocab_size: int, memory: MemoryShape) -> None:
        super().__init__(options, input_size, vocab_size, memory)
        self.options = options
        self.vocab_size = vocab_size
        self.needs_attention = options.reuse_copy_attn
        self.gate = nn.Linear(input_size, 1)
        if not options.reuse_copy_attn:
            kind = options.copy_attn_type or options.global_attention
            self.resize_memory = resize(memory.size, input_size)
            self.attention = AttentionScores(
                "general" if kind == "none" else kind, input_size, options.global_attention_function
            )

    def start(self, memory: Memory, src: Source) -> CopySource:
        if not isinstance(src, Text) or memory.layout.tokens != src.layout.tokens:
            raise UserError("Copying needs a text source, and an encoder with one output for each token.")
        if self.needs_attention:
            return CopySource(src.layout.pad(src.copy_ids), None)
        attendable = self.attention.prepare(self.resize_memory(memory.states), memory.layout)
        return CopySource(src.layout.pad(src.copy_ids), attendable)

    def loss(self, decoded: Decoded, batch: Batch, state: CopySource) -> Loss:
        return self._score(decoded, batch, state)[0]

    def target_log_probs(self, decoded: Decoded, batch: Batch, state: CopySource) -> Tensor:
        return self._score(decoded, batch, state)[1]

    def log_probs(self, decoded: Decoded, state: CopySource) -> Tensor:
        keep, copied = self._shares(decoded, state, None)
        logits = self.projection(decoded.hidden) + self._padding_ban()
        probs = F.pad(logits.softmax(dim=1) * keep[:, None], (0, state.ids.shape[1]))  # [R, V + S]
        ids = state.ids.repeat_interleave(len(probs) // len(state.ids), dim=0)
        return probs.scatter_add_(1, ids, copied).log()

    def _shares(self, decoded: Decoded, state: CopySource, layout: Layout | None) -> tuple[Tensor, Tensor]:
        """The probability left to the vocabulary [N], and that of copying each source position [N, S]."""
        attention = decoded.attention
        if state.attendable:
            scores = self.attention.scores(decoded.hidden, state.attendable, layout)
            attention = by_row(self.attention.normalize(scores), layout)
        assert attention is not None
        gate = self.gate(decoded.hidden).to(self.gate.weight.dtype)  # float32 under autocast, as _FLOOR needs
        return torch.sigmoid(-gate[:, 0]), gate.sigmoid() * attention

    def _padding_ban(self) -> Tensor:
        ban = self.projection.weight.new_zeros(self.vocab_size)
        ban[self.specials.pad] = _NEVER
        return ban

    def _score(self, decoded: Decoded, batch: Batch, state: CopySource) -> tuple[Loss, Tensor]:
        layout = batch.tgt_in.layout
        keep, copied = self._shares(decoded, state, layout)
        ids = state.ids[layout.rows]  # [N, S]
        holds_target = (ids == batch.tgt_copy_ids[:, None]) & batch.src.layout.mask[layout.rows]
        by_copying = (copied * holds_target).sum(dim=1) + _FLOOR
        keep_for_target = keep * (batch.tgt_copy_ids < self.vocab_size)
        keep_in_loss = keep_for_target
        if self.training and self.options.copy_attn_force:
            keep_in_loss = keep_for_target * ~holds_target.any(dim=1)
        scale = torch.ones_like(keep)
        if self.training and self.options.copy_loss_by_seqlength:
            scale = scale / layout.lengths[layout.rows]
        source_word_probs = torch.empty_like(copied)

        def weigh(rows: slice, log_probs: Tensor) -> Tensor:
            """The vocabulary's gradient is its cross-entropy's, times its share of the probability."""
            source_word_probs[rows] = log_probs.gather(1, ids[rows].clamp(max=self.vocab_size - 1)).exp()
            by_generating = keep_in_loss[rows] * log_probs.gather(1, batch.tgt_out[rows, None])[:, 0].exp()
            return scale[rows] * by_generating / (by_generating + by_copying[rows])

        bias = self._padding_ban() + (0 if self.projection.bias is None else self.projection.bias)
        words = fused_loss(decoded.hidden, self.projection.weight, bias, batch.tgt_out, weigh=weigh)
        total = -(scale * (keep_in_loss * words.log_probs.exp() + by_copying).log()).sum()
        total = total + (words.total - words.total.detach())  # the same value, with that gradient too

        with torch.no_grad():
            probs = keep_for_target * words.log_probs.exp() + by_copying
            same_word = (state.ids[:, :, None] == state.ids[:, None]).to(copied.dtype)  # [B, S, S]
            source_words = layout.pack(layout.pad(copied) @ same_word)
            source_words += keep[:, None] * source_word_probs * (ids < self.vocab_size)
            best = torch.maximum(source_words.amax(dim=1), keep * words.best_log_probs.exp())
            correct = probs >= best * (1 - 1e-5)  # the two sums round differently
        return Loss(total, -probs.log().sum(), correct.sum()), probs.log()
