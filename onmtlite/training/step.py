"""One batch through the model: forward, and in training backward. On a CPU, in several threads."""

import logging
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial, reduce
from typing import Literal

import torch
from pydantic import Field
from torch import Tensor
from torch.autograd.graph import get_gradient_edge

from onmtlite.batch import Batch, Loss
from onmtlite.data.lexicon import Lexicon
from onmtlite.data.loader import LoadedBatch
from onmtlite.errors import UserError
from onmtlite.models.layers.dropout import seeded_masks
from onmtlite.models.layers.matmul import ConvertedWeights
from onmtlite.options import Options
from onmtlite.runtime.devices import has_fast_bf16, has_fast_fp16, on_huge_pages
from onmtlite.runtime.streams import Streams, stream_count
from onmtlite.training.graphed import GraphedBackward, require_graphable, with_fillers
from onmtlite.training.objectives.base import Objective
from onmtlite.training.parallel.process_group import ProcessGroup
from onmtlite.training.statistics import Statistics

logger = logging.getLogger(__name__)


class PrecisionOptions(Options):
    """Devices."""

    model_dtype: Literal["fp32", "bf16", "fp16", "auto"] = Field(
        "fp32",
        description="The type of training's matmuls; auto is bf16 where the hardware has it. "
        "Weights, loss and validation stay fp32.",
    )


class StreamOptions(Options):
    """Devices."""

    streams: int = Field(
        0, ge=0, le=64, description="CPU threads that each take a part of a batch; 0 chooses, 1 is off."
    )


def choose_dtype(options: PrecisionOptions, device: torch.device) -> torch.dtype:
    is_fast = {"fp32": True, "bf16": has_fast_bf16(device), "fp16": has_fast_fp16(device)}
    fastest = "bf16" if is_fast["bf16"] else "fp32"
    name = fastest if options.model_dtype == "auto" else options.model_dtype
    if not is_fast[name]:
        if device.type == "cuda":
            raise UserError("This GPU has no bf16; use -model_dtype fp16.")
        logger.warning("This CPU has no %s arithmetic, so training uses %s, its fastest type.", name, fastest)
        name = fastest
    return {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}[name]


def choose_streams(
    options: StreamOptions, objective: Objective, lexicon: Lexicon, group: ProcessGroup, compiles: bool
) -> int:
    """Sentences must be independent, with no randomness but our dropout. A plug-in might have some."""
    suits_process = group.size == 1 and group.device.type == "cpu" and not compiles
    if objective.is_built_in and objective.is_divisible and not lexicon.src.has_batchnorm and suits_process:
        return options.streams or stream_count(group.device)
    if options.streams > 1:
        raise UserError(
            "-streams needs one CPU process, text or Whisper, built-in components, no -compile, and the "
            "teacher_forcing or consistency objective."
        )
    return 1


class TrainStep:
    """Called with a batch. If the model is in training mode, it adds the batch's gradient to the weights'."""

    def __init__(
        self,
        objective: Objective,
        dtype: torch.dtype,
        device: torch.device,
        streams: Streams,
        uses_graphs: bool = False,
    ) -> None:
        self.streams = streams
        self.scaler = torch.amp.GradScaler(device.type, enabled=dtype == torch.float16)
        self._objective, self._model = objective, objective.model
        self._dtype, self._device = dtype, device
        trained = [weight for weight in self._model.parameters() if weight.requires_grad]
        self._sum = _OrderedSum(trained if streams.count > 1 else [])
        self.converted = ConvertedWeights()
        if uses_graphs:
            require_graphable(objective)
        self._graphed = GraphedBackward(self._model, device) if uses_graphs else None

    def prepare(self, batch: Batch) -> Batch:
        """The loader's last work on a batch."""
        return self._model.prepare(batch, is_half=self._dtype != torch.float32)

    def __call__(self, batch: LoadedBatch, number: int = 0, scale: float = 1.0) -> Statistics:
        """`number` is that of the update, and `scale` multiplies the loss."""
        parts, run = batch.parts(), partial(self._run, number=number, scale=scale)
        if len(parts) == 1 or not self._model.training:
            losses = [run(parts[0])] if len(parts) == 1 else self.streams.gather(run, parts)
            return Statistics.of(parts, losses)
        seeds = torch.randint(1 << 62, (len(parts),)).tolist()

        def run_part(place: int) -> Loss:
            with seeded_masks(seeds[place]), self._sum.part(place):
                return run(parts[place])

        with self._sum.over(len(parts)):
            return Statistics.of(parts, self.streams.gather(run_part, range(len(parts))))

    def _run(self, batch: Batch, number: int, scale: float) -> Loss:
        if not self._model.training:
            with torch.no_grad():
                return self._model(batch)
        if self._graphed is not None:
            factor = self.scaler.scale(torch.full((), scale, device=self._device))
            filled = self.prepare(with_fillers(batch, self._model))
            return self._graphed.run(partial(self._loss, number=number), filled, factor)
        with self.converted.in_use():
            loss = self._loss(batch, number)
            self.scaler.scale(loss.total * scale).backward()
        return loss

    def _loss(self, batch: Batch, number: int) -> Loss:
        enabled = self._dtype != torch.float32
        with torch.autocast(self._device.type, self._dtype if enabled else None, enabled):
            return self._objective.loss(batch, number)


class _OrderedSum:
    """Adds up the gradients of backward passes that run at once, in a fixed order, so a seed decides the sum.

    The last thread to reach a weight adds all parts of its gradient. So no thread waits, and none holds
    the gradient of the whole model.
    """

    def __init__(self, weights: Sequence[Tensor]) -> None:
        self._parts = 0
        self._thread = threading.local()
        self._lock = threading.Lock()
        self._arrived: dict[Tensor, dict[int, Tensor]] = {}
        self._nodes = [get_gradient_edge(weight).node for weight in weights]  # autograd holds them weakly
        for weight, node in zip(weights, self._nodes, strict=True):
            node.register_prehook(partial(self._arrive, weight))

    @contextmanager
    def over(self, parts: int) -> Iterator[None]:
        self._parts = parts
        try:
            yield
            for weight, grads in self._arrived.items():  # those that some part did not use
                total = self._total(grads)
                weight.grad = total.contiguous().clone() if weight.grad is None else weight.grad + total
        finally:
            self._parts, self._arrived = 0, {}

    @contextmanager
    def part(self, place: int) -> Iterator[None]:
        self._thread.place = place
        yield

    def _arrive(self, weight: Tensor, grads: tuple[Tensor | None]) -> tuple[Tensor | None] | None:
        if not self._parts or grads[0] is None:
            return None
        with self._lock:
            arrived = self._arrived.setdefault(weight, {})
            arrived[self._thread.place] = grads[0]
            if len(arrived) < self._parts:
                return (None,)
            del self._arrived[weight]
        return (self._total(arrived),)

    @staticmethod
    def _total(grads: dict[int, Tensor]) -> Tensor:
        # Not in place, as autograd may give two weights the same tensor.
        return reduce(_added, (grads[place] for place in sorted(grads)))


def _added(first: Tensor, second: Tensor) -> Tensor:
    if first.is_sparse or second.is_sparse:
        return first + second
    return torch.add(first, second, out=on_huge_pages(torch.empty_like(first)))
