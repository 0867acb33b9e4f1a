"""`-cuda_graphs` in training: one graph runs a batch forward and backward.

Filler sentences bring the batch to one of a few shapes. To the model they are sentences like any other, and
the loss gives them no weight.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from onmtlite.batch import Batch, Layout, Loss, Packed, Text
from onmtlite.errors import UserError
from onmtlite.models.generators.softmax import SoftmaxGenerator
from onmtlite.models.layers.dropout import Dropout
from onmtlite.models.layers.private_ops import for_each
from onmtlite.models.seq2seq import Seq2Seq
from onmtlite.models.transformer.block import Block
from onmtlite.runtime.graphs import Graphs, bucket
from onmtlite.training.objectives.base import Objective

_TOKEN_BUCKETS = 8  # in an octave; tokens cost time, and the other sizes little
_OTHER_BUCKETS = 2


def require_graphable(objective: Objective) -> None:
    """What else a step may hold has shapes or host work that fillers do not fix."""
    model, options = objective.model, objective.options
    blocks = [module for module in model.modules() if isinstance(module, Block)]
    obstacles = {
        "a Transformer that reads text": not (model.is_transformer and model.reads_text),
        "the softmax generator, without -copy_attn": type(model.generator) is not SoftmaxGenerator,
        "built-in components": not objective.is_built_in,
        "the teacher_forcing or consistency objective": not objective.is_divisible,
        "no -lambda_coverage, -lambda_align or -lambda_ctc": (
            options.lambda_coverage or options.lambda_align or model.ctc
        ),
        "no -use_ckpting": any(block.recomputed for block in blocks),
    }
    if needs := [need for need, is_missing in obstacles.items() if is_missing]:
        raise UserError(f"-cuda_graphs needs {needs[0]}.")


class GraphedBackward(nn.Module):
    def __init__(self, model: Seq2Seq, device: torch.device) -> None:
        super().__init__()
        self.model, self._device = model, device
        self._weights = {name: weight for name, weight in self.named_parameters() if weight.requires_grad}
        self._grads = [torch.zeros_like(weight) for weight in self._weights.values()]  # shared by all graphs
        self._dropouts = [module for module in model.modules() if isinstance(module, Dropout)]
        self._recorded: list[float] = []  # what the graphs hold as constants

    def run(self, loss_of: Callable[[Batch], Loss], batch: Batch, scale: Tensor) -> Loss:
        """Add the gradient of a batch from `with_fillers`, times `scale`, to the weights'."""
        weights = list(self._weights.values())
        constants = [layer.active_rate for layer in self._dropouts]
        constants += [weight.data_ptr() for weight in weights]
        if constants != self._recorded:
            self._graphs, self._recorded = Graphs(self._device), constants

        def work(batch: Batch, scale: Tensor) -> Tensor:
            # Stand-ins, since DDP ties the weights' own autograd nodes to a stream that is not captured.
            leaves: dict[str, Tensor] = {
                name: nn.Parameter(weight.detach()) for name, weight in self._weights.items()
            }
            return torch.func.functional_call(self, leaves, (loss_of, batch, scale, list(leaves.values())))

        sums = self._graphs(work, batch, scale).clone()
        torch.autograd.backward(weights, self._grads)  # which accumulates, and tells DDP
        return Loss(*sums)

    def forward(
        self, loss_of: Callable[[Batch], Loss], batch: Batch, scale: Tensor, leaves: list[Tensor]
    ) -> Tensor:
        loss = loss_of(batch)
        grads = torch.autograd.grad(loss.total * scale, leaves, materialize_grads=True)
        for_each("copy_", self._grads, list(grads))
        return torch.stack([loss.total.detach(), loss.cross_entropy, loss.correct.float()])


def with_fillers(batch: Batch, model: Seq2Seq) -> Batch:
    """Its shapes depend on this batch alone, so a resumed run draws the same dropout masks."""
    sides = (batch.src.layout, model.max_source_length), (batch.tgt_in.layout, model.max_target_length)
    sequences = batch.src.layout.sequences
    src = tgt = None
    while not (src and tgt):
        sequences = bucket(sequences + 1, _OTHER_BUCKETS, least=8)
        src, tgt = (_filled(layout, sequences, most) for layout, most in sides)

    def extended(x: Tensor, layout: Layout) -> Tensor:
        return torch.cat([x, x.new_zeros(layout.tokens - len(x), *x.shape[1:])])

    words, targets = extended(batch.src.data, src), extended(batch.tgt_out, tgt)
    return replace(
        batch,
        src=Text(words, src, words),  # no copy ids are read
        tgt_in=Packed(extended(batch.tgt_in.data, tgt), tgt),
        tgt_out=targets,
        tgt_copy_ids=targets,
        links=None,
        counted=extended(torch.ones_like(batch.tgt_out, dtype=torch.float32), tgt),
    )


def _filled(layout: Layout, sequences: int, positions: int | None) -> Layout | None:
    """None if so few fillers cannot hold the missing tokens.

    Every token must be in a sequence, since FlashAttention leaves the rows of any other unwritten.
    """
    fillers, longest = sequences - layout.sequences, bucket(layout.longest, _OTHER_BUCKETS, least=16)
    longest = max(min(longest, positions or longest), layout.longest)
    missing = bucket(layout.tokens + fillers, _TOKEN_BUCKETS) - layout.tokens
    if missing > fillers * longest:
        return None
    lengths = (missing + np.arange(fillers)) // fillers
    return Layout(np.concatenate([layout.host_lengths, lengths]), layout.device, longest)
