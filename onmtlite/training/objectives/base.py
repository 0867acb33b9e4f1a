"""What every objective provides."""

import logging
from collections.abc import Mapping
from dataclasses import replace

import torch
from pydantic import Field
from torch import Tensor, nn

from onmtlite import options
from onmtlite.batch import Batch, Decoded, Loss, Memory, Packed
from onmtlite.models.seq2seq import Seq2Seq
from onmtlite.training.objectives.auxiliary import alignment_loss, coverage_loss, ctc_loss

__all__ = ["Objective"]

logger = logging.getLogger(__name__)


class Objective:
    """What training minimises. Built from (options, model, the weight of the model's CTC loss)."""

    class Options(options.Options):
        """Objective."""

        lambda_coverage: float = Field(
            0.0, ge=0, description="Weight of the coverage loss, for attending to a position again."
        )
        lambda_align: float = Field(
            0.0,
            ge=0,
            description="Weight of the loss for attention that strays from preprocess's -train_align.",
        )

    is_divisible = False  # true if a batch's loss is the sum of its parts', with dropout its only randomness

    def __init__(self, options: Options, model: Seq2Seq, lambda_ctc: float) -> None:
        self.options = options
        self.model = model
        self._lambda_ctc = lambda_ctc
        self._has_warned = False
        self._needs_attention = options.lambda_coverage > 0 or options.lambda_align > 0
        if self._needs_attention:
            model.decoder.require_attention(
                "-lambda_coverage" if options.lambda_coverage else "-lambda_align"
            )

    @property
    def is_built_in(self) -> bool:
        """Whether no part of it or of the model is a plug-in's, whose habits are unknown."""
        parts = [self, *self.model.modules()]
        return all(type(part).__module__.startswith(("onmtlite.", "torch.")) for part in parts)

    def loss(self, batch: Batch, step: int) -> Loss:
        raise NotImplementedError

    def own_modules(self) -> list[nn.Module]:
        """What it trains besides the model. Their gradients are summed over processes too."""
        return []

    def update(self, step: int, scaler: torch.amp.GradScaler) -> None:
        """Step any weights of its own. Their gradients still carry the `scaler`'s factor."""

    def tensors(self) -> dict[str, Tensor]:
        """What a checkpoint must hold to resume this objective."""
        return {}

    def load_tensors(self, tensors: Mapping[str, Tensor]) -> None:
        """The way back."""

    def supervised(self, batch: Batch, memory: Memory, tgt_in: Packed) -> tuple[Loss, Decoded]:
        """The loss of predicting the batch's target after reading `tgt_in`, with the auxiliary losses."""
        generator, decoded = self.model.generator, self.model.decode(memory, tgt_in, self._needs_attention)
        loss = generator.loss(decoded, batch, generator.start(memory, batch.src))
        return self._with_auxiliary(loss, batch, memory, decoded), decoded

    def _with_auxiliary(self, loss: Loss, batch: Batch, memory: Memory, decoded: Decoded) -> Loss:
        model, layout = self.model, batch.tgt_in.layout
        terms = {}
        if self.options.lambda_coverage and decoded.attention is not None:
            terms["coverage"] = self.options.lambda_coverage, coverage_loss(decoded.attention, layout)
        if self.options.lambda_align and decoded.aligning is not None and batch.links is not None:
            terms["align"] = self.options.lambda_align, alignment_loss(decoded.aligning, batch.links)
        if model.ctc:
            self._warn_of_short_sources(memory, batch.tgt_in)
            terms["ctc"] = (
                self._lambda_ctc,
                ctc_loss(model.ctc(memory.states), memory.layout, batch, model.specials.pad),
            )
        total = loss.total + sum(weight * term for weight, term in terms.values())
        extras = {name: (term, layout.tokens) for name, (_, term) in terms.items()}
        return replace(loss, total=total, extras={**loss.extras, **extras})

    @torch.no_grad()
    def own_inputs(self, batch: Batch, memory: Memory, share: float) -> Packed:
        """The decoder's input, with this share of its tokens sampled from the model as it goes along."""
        layout = batch.tgt_in.layout
        tokens = layout.pad(batch.tgt_in.data).clone()  # [B, T]
        is_own = torch.rand(tokens.shape, device=tokens.device) < share
        state = self.model.start(memory, batch.src)
        for position in range(1, layout.longest):
            cumulative = (
                self.model.step(tokens[:, position - 1], position - 1, state)[0].float().exp().cumsum(dim=1)
            )
            drawn = torch.searchsorted(cumulative, torch.rand_like(cumulative[:, :1]) * cumulative[:, -1:])[
                :, 0
            ]
            tokens[:, position] = torch.where(
                is_own[:, position], self.model.readable(drawn), tokens[:, position]
            )
        return Packed(layout.pack(tokens), layout)

    def _warn_of_short_sources(self, memory: Memory, tgt_in: Packed) -> None:
        too_short = (memory.layout.host_lengths < tgt_in.layout.host_lengths - 1).sum()
        if too_short and not self._has_warned:
            self._has_warned = True
            logger.warning(
                f"{too_short} of this batch's {tgt_in.layout.sequences} targets have more tokens than their "
                "source has positions, so CTC cannot spell them. Lower -subsample, or leave out -lambda_ctc."
            )
