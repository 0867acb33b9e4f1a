"""`-cuda_graphs` in decoding: one graph runs a position through all the decoder's blocks.

Sentences, source positions and the cache's slots are padded to a few sizes, and masks hide the padding. A
sentence that has ended keeps its rows, which nothing reads.
"""

import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from onmtlite.batch import Memory
from onmtlite.models.transformer.attention import Attention, source_heads
from onmtlite.models.transformer.block import SelfAttention, SourceAttention
from onmtlite.models.transformer.cache import CachedAttention
from onmtlite.runtime.graphs import Graphs, bucket


class Workspace:
    """Graphs, and the keys and values at whose addresses they read and write. One search has it at a time."""

    def __init__(self, device: torch.device) -> None:
        self.graphs = Graphs(device)
        self._buffers: dict[str, Tensor] = {}

    def buffer(self, name: str, shape: Sequence[int], like: Tensor) -> Tensor:
        """A corner of the one that all shapes share. That keeps its values if it has to grow."""
        whole = self._buffers.setdefault(name, like.new_zeros([0] * len(shape)))
        if (enough := tuple(map(max, shape, whole.shape))) != whole.shape:
            self._buffers[name], self.graphs = like.new_zeros(enough), Graphs(like.device)
            _corner(self._buffers[name], whole.shape).copy_(whole)
        return _corner(self._buffers[name], shape)

    def clear(self) -> None:
        """No mask would hide a NaN that an earlier search has left."""
        for whole in self._buffers.values():
            whole.zero_()


class GraphedCache(CachedAttention):
    """It follows the live rows' lineages as usual, and spreads them over the fixed rows at each step."""

    def __init__(
        self,
        memory: Memory,
        own_layers: Sequence[nn.Module],
        source_layers: Sequence[SourceAttention],
        idle: list[Workspace],
    ) -> None:
        super().__init__(memory, source_layers)
        self._numbers = {layer: n for layers in (own_layers, source_layers) for n, layer in enumerate(layers)}
        self._idle = idle
        self._all_groups = bucket(self._groups, 1, least=4)
        self._live = torch.arange(self._groups, device=memory.states.device)

    @cached_property
    def _workspace(self) -> Workspace:
        try:
            workspace = self._idle.pop()
        except IndexError:  # the first search, or a server has paused the others
            workspace = Workspace(self._live.device)
        weakref.finalize(self, self._idle.append, workspace)
        workspace.clear()
        return workspace

    @cached_property
    def _fixed_sources(self) -> tuple[Tensor, Tensor]:
        """Keys and values [layers, 2, G, H, S, d], and their bias."""
        layout, length = self.memory.layout, bucket(self.memory.layout.longest, 1, least=32)
        for number, layer in enumerate(self._source_layers):
            keys, values = source_heads(layer, self.memory)
            shape = len(self._source_layers), 2, self._all_groups, layer.heads, length, keys.shape[3]
            heads = self._workspace.buffer("sources", shape, keys)
            for room, part in zip(heads[number], (keys, values), strict=True):
                _corner(room, part.shape).copy_(part)
        bias = _hiding_up_to(length, layout.bias)
        return heads, F.pad(bias, (0, 0, 0, self._all_groups - len(bias)))[:, None, None]

    def select(self, rows: Tensor, sentences: Tensor | None) -> None:
        self._lineage = self._lineage[rows]
        if sentences is not None:
            self._live, self._groups = self._live[sentences], len(sentences)

    def run(self, blocks: Callable[[Tensor, Attention], Tensor], x: Tensor) -> Tensor:
        """`blocks(x, attention)` for the position that `advance` has begun."""
        (sources, source_bias), beams, used = self._fixed_sources, self.bias.shape[2], self.bias.shape[3]
        slots = bucket(used, 1, least=64)
        targets = self._workspace.buffer("targets", (*sources.shape[:4], slots, sources.shape[5]), sources)

        def work(x: Tensor, step: _Step) -> Tensor:
            attention = _FixedAttention(step, self._numbers, sources, targets)
            return blocks(x.flatten(0, 1), attention).unflatten(0, x.shape[:2])

        step = _Step(
            self.positions,
            torch.arange(used - beams, used, device=x.device),
            F.pad(self.distances, (0, slots - used)),
            self._spread(_hiding_up_to(slots, self.bias)),
            source_bias,
        )
        hidden = self._workspace.graphs(work, self._spread(x.unflatten(0, (-1, beams))), step)
        return hidden.index_select(0, self._live).flatten(0, 1)

    def _spread(self, live: Tensor) -> Tensor:
        return live.new_zeros(self._all_groups, *live.shape[1:]).index_copy_(0, self._live, live)


@dataclass(frozen=True)
class _Step:
    """What differs between one replay and the next."""

    positions: Tensor  # [1]
    slots: Tensor  # [K]: where each beam's keys and values go
    distances: Tensor  # [1, L]
    bias: Tensor  # [G, 1, K, L]
    source_bias: Tensor  # [G, 1, 1, S]


class _FixedAttention(Attention):
    def __init__(self, step: _Step, numbers: dict[nn.Module, int], sources: Tensor, targets: Tensor) -> None:
        self.positions, self.bias = step.positions, step.bias
        self._step, self._numbers, self._sources, self._targets = step, numbers, sources, targets

    @property
    def distances(self) -> Tensor:
        return self._step.distances

    def to_self(self, layer: SelfAttention, projected: Tensor) -> Tensor:
        cache = self._targets[self._numbers[layer]]
        heads = projected.view(cache.shape[1], -1, 3, layer.heads, cache.shape[4]).permute(2, 0, 3, 1, 4)
        keys, values = cache.index_copy_(3, self._step.slots, heads[1:])
        return layer.attend(heads[0], keys, values, self).transpose(1, 2).reshape(len(projected), -1)

    def to_source(self, layer: SourceAttention, query: Tensor, wants_weights: bool) -> tuple[Tensor, None]:
        keys, values = self._sources[self._numbers[layer]]
        heads = query.view(len(keys), -1, layer.heads, keys.shape[3]).transpose(1, 2)
        context, _ = layer.attend(heads, keys, values, self._step.source_bias, False)
        return context.transpose(1, 2).reshape(len(query), -1), None


def _corner(whole: Tensor, shape: Sequence[int]) -> Tensor:
    return whole[tuple(slice(size) for size in shape)]


def _hiding_up_to(length: int, bias: Tensor) -> Tensor:
    return F.pad(bias, (0, length - bias.shape[-1]), value=-torch.inf)
