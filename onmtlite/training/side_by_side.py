"""One batch's gradient from several streams, each with a part of its sentences."""

from dataclasses import dataclass
from functools import reduce

import torch
from pydantic import Field
from torch import Tensor

from onmtlite.batch import Batch, Loss
from onmtlite.data.collation import load_batch
from onmtlite.data.lexicon import Lexicon
from onmtlite.data.prepared import Examples
from onmtlite.errors import UserError
from onmtlite.models.layers.dropout import seeded_masks
from onmtlite.options import Options
from onmtlite.runtime.streams import Streams, stream_count
from onmtlite.training.objectives.base import Objective
from onmtlite.training.parallel.process_group import ProcessGroup
from onmtlite.training.precision import Precision

FEWEST_TOKENS = 200  # for a stream; with fewer, its products are bound by reading the weights


class StreamOptions(Options):
    """Devices."""

    streams: int = Field(
        0, ge=0, le=64, description="CPU threads that each take a part of a text batch; 0 chooses, 1 is off."
    )


def choose_streams(
    options: StreamOptions, objective: Objective, lexicon: Lexicon, team: ProcessGroup, compiles: bool
) -> int:
    """Sentences must be independent, with no randomness but our dropout. A plug-in might have some."""
    parts = [objective, *objective.model.modules()]
    are_ours = all(type(part).__module__.startswith(("onmtlite.", "torch.")) for part in parts)
    suits_process = team.size == 1 and team.device.type == "cpu" and not compiles
    if are_ours and objective.is_divisible and lexicon.src.is_text and suits_process:
        return options.streams or stream_count(team.device)
    if options.streams > 1:
        raise UserError(
            "-streams needs one CPU process, text, built-in components, no -compile, and the teacher_forcing "
            "or consistency objective."
        )
    return 1


@dataclass(frozen=True)
class SideBySide:
    streams: Streams
    objective: Objective
    precision: Precision

    def suits(self, examples: Examples) -> bool:
        count = self.streams.count
        tokens = examples.lengths("tgt").sum()
        return 1 < count <= len(examples) and tokens >= count * FEWEST_TOKENS

    def add_gradient(self, examples: Examples, step: int, scale: float) -> list[tuple[Batch, Loss]]:
        """The parts' gradients are added in a fixed order, so that a seed still decides the result."""
        weights = [weight for weight in self.objective.model.parameters() if weight.requires_grad]
        count = self.streams.count
        seeds = torch.randint(1 << 62, (count,)).tolist()

        def differentiate(part: int) -> tuple[Batch, Loss, list[Tensor | None]]:
            batch = load_batch(examples.dataset, examples.numbers[part::count], weights[0].device)
            with seeded_masks(seeds[part]), self.precision.autocast():
                loss = self.objective.loss(batch, step)
            total = self.precision.scaler.scale(loss.total * scale)
            return batch, loss, list(torch.autograd.grad(total, weights, allow_unused=True))

        parts = list(self.streams.map(differentiate, range(count)))
        for weight in reversed(weights):
            grads = (weight.grad, *(own.pop() for _, _, own in parts))
            if found := [grad for grad in grads if grad is not None]:
                # Not in place, as autograd may give two weights the same tensor.
                weight.grad = reduce(torch.add, found).contiguous()
        return [(batch, loss) for batch, loss, _ in parts]
