"""Attention for decoding, one position at a time.

Keys and values stay where they were written. A sentence's beams share one cache, to which each step adds a
slot for every beam. Each beam attends over all slots, with a mask that hides those of other lineages. So
reordering beams only reorders that mask, and the beams of a sentence make one small matmul.
"""

from collections.abc import Sequence
from functools import cached_property

import torch
from torch import Tensor, nn

from onmtlite.batch import Memory
from onmtlite.models.layers.coverage import Covered
from onmtlite.models.transformer.attention import Attention, source_heads
from onmtlite.models.transformer.block import SelfAttention, SourceAttention

_STEPS_AHEAD = 16  # room is set aside for at least so many positions
_MOST_SHARING = 8  # sharing costs the square of the beams, so more than these get a cache each


class CachedAttention(Attention):
    """The state of a decoder: R rows in G groups of K adjacent ones, which share a cache of L slots."""

    def __init__(self, memory: Memory, source_layers: Sequence[SourceAttention]) -> None:
        self.memory, self._source_layers = memory, source_layers
        self._sentences = self._groups = memory.layout.sequences
        self._is_shared = True
        self._position = -1
        self._lineage = torch.zeros(self._sentences, 0, device=memory.states.device)  # [R, L]: 0 or -inf
        self._slot_positions = self._lineage.new_zeros(0, dtype=torch.long)  # [L]
        self._targets: dict[nn.Module, tuple[Tensor, Tensor]] = {}  # keys and values [G, H, at least L, d]
        self._sums: dict[nn.Module, Tensor] = {}  # of average attention [R, D]
        self._covered = Covered()

    @cached_property
    def _source_bias(self) -> Tensor:
        return self.memory.layout.bias[:, None, None]

    @cached_property
    def _sources(self) -> dict[SourceAttention, tuple[Tensor, ...]]:
        """Made at the first step, since a pass over a whole target has no use for them."""
        heads = {layer: source_heads(layer, self.memory) for layer in self._source_layers}
        return {layer: (_by_column(keys), values.clone()) for layer, (keys, values) in heads.items()}

    def advance(self) -> None:
        """Begin the next position, with a new slot for each row."""
        beams, device = len(self._lineage) // self._groups, self._lineage.device
        self._position += 1
        self.positions = torch.full((1,), self._position, device=device)
        self._slot_positions = torch.cat([self._slot_positions, self.positions.expand(beams)])
        own = torch.full((beams, beams), -torch.inf, device=device).fill_diagonal_(0)
        self._lineage = torch.cat([self._lineage, own.repeat(self._groups, 1)], dim=1)
        self.bias = self._lineage.view(self._groups, 1, beams, -1)

    def select(self, rows: Tensor, sentences: Tensor | None) -> None:
        self._covered.select(rows)
        self._sums = {layer: total[rows] for layer, total in self._sums.items()}
        if sentences is not None:
            self._sentences, self._source_bias = len(sentences), self._source_bias[sentences]
            for layer, heads in self._sources.items():
                self._sources[layer] = tuple(_selected(part, sentences) for part in heads)
        old_beams, self._lineage = len(self._lineage) // self._groups, self._lineage[rows]
        self._is_shared &= len(rows) <= _MOST_SHARING * self._sentences
        if sentences is not None or not self._is_shared:
            self._groups = self._sentences if self._is_shared else len(rows)
            self._keep_groups(rows[:: len(rows) // self._groups] // old_beams)

    def _keep_groups(self, groups: Tensor) -> None:
        for layer, (keys, values) in self._targets.items():
            self._targets[layer] = _selected(keys, groups), _selected(values, groups)

    @property
    def distances(self) -> Tensor:
        return self._slot_positions[None] - self._position

    def to_self(self, layer: SelfAttention, projected: Tensor) -> Tensor:
        rows = projected.shape[0]
        heads = projected.view(self._groups, rows // self._groups, 3, layer.heads, -1)
        query, keys, values = heads.permute(2, 0, 3, 1, 4).unbind()
        return layer.attend(query, *self._extend(layer, keys, values), self).transpose(1, 2).reshape(rows, -1)

    def _extend(self, layer: SelfAttention, new_keys: Tensor, new_values: Tensor) -> tuple[Tensor, Tensor]:
        """Add this position's keys and values [G, H, K, d], and return all so far."""
        groups, heads, beams, head_size = new_keys.shape
        slots, cache = self._slot_positions.shape[0], self._targets.get(layer)
        if cache is None or cache[0].shape[2] < slots:
            room = slots + max(slots // 2, _STEPS_AHEAD * beams)
            larger = new_keys.new_empty(groups, heads, room, head_size)
            by_column = new_keys.is_cpu and beams > 1
            keys = (
                larger.new_empty(groups, heads, head_size, room).mT if by_column else torch.empty_like(larger)
            )
            for new, old in zip((keys, larger), cache or (), strict=False):
                new[:, :, : slots - beams] = old[:, :, : slots - beams]
            self._targets[layer] = cache = keys, larger
        keys, values = cache[0].narrow(2, 0, slots), cache[1].narrow(2, 0, slots)
        keys.narrow(2, slots - beams, beams).copy_(new_keys)
        values.narrow(2, slots - beams, beams).copy_(new_values)
        return keys, values

    def to_source(
        self, layer: SourceAttention, query: Tensor, wants_weights: bool
    ) -> tuple[Tensor, Tensor | None]:
        """A sentence's beams attend like the positions of one target."""
        rows, (keys, values) = query.shape[0], self._sources[layer]
        query = query.view(self._sentences, rows // self._sentences, layer.heads, -1).transpose(1, 2)
        context, weights = layer.attend(query, keys, values, self._source_bias, wants_weights, self._covered)
        by_row = None if weights is None else weights.transpose(1, 2).flatten(0, 1)
        return context.transpose(1, 2).reshape(rows, -1), by_row

    def mean_so_far(self, layer: nn.Module, x: Tensor) -> Tensor:
        self._sums[layer] = x + self._sums.get(layer, 0)
        return self._sums[layer] / (self._position + 1)


def _by_column(keys: Tensor) -> Tensor:
    """The same keys, stored transposed on a CPU, where that halves the time of a matmul with few queries."""
    return keys.mT.contiguous().mT if keys.is_cpu else keys.clone()


def _selected(heads: Tensor, rows: Tensor) -> Tensor:
    """Stored as they were."""
    return heads.index_select(0, rows) if heads.stride(3) == 1 else heads.mT.index_select(0, rows).mT
