"""What flows between data, models and search.

Shapes: B sequences, S source and T target length, N real tokens, R live hypotheses, D width, V vocabulary.
"""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Protocol, Self, TypeVar

import numpy as np
import torch
from torch import Tensor

from onmtlite.vocab import SpecialIds

__all__ = ["Batch", "Decoded", "Images", "Layout", "Loss", "Memory", "Packed", "Source", "State", "Text"]

Ids = Sequence[int] | np.ndarray
Derived = TypeVar("Derived")


class Layout:
    """Where each of N packed tokens stands among B sequences, none of them empty.

    It is worked out on the host, so using it never waits for a GPU.
    """

    def __init__(self, lengths: Ids, device: torch.device, longest: int = 0) -> None:
        """Padded tensors have at least `longest` positions."""
        self.device = device
        self.host_lengths = np.asarray(lengths, dtype=np.int64)  # [B]
        self.host_mask = np.arange(self.host_lengths.max(initial=longest)) < self.host_lengths[:, None]
        self.host_rows, self.host_positions = self.host_mask.nonzero()  # [N], [N]
        self.sequences, self.longest = self.host_mask.shape
        self.tokens = len(self.host_rows)
        self._derived: dict[Hashable, Any] = {}

    def derived(self, make: Callable[..., Derived], *arguments: Hashable) -> Derived:
        """`make(self, *arguments)`, worked out only once."""
        if (make, arguments) not in self._derived:
            self._derived[make, arguments] = make(self, *arguments)
        return self._derived[make, arguments]

    def prepare(self) -> None:
        """Put the tensors below on the device now, and not when each is first used."""
        for name in ("lengths", "rows", "positions", "mask", "bias", "_slots"):
            getattr(self, name)

    def tensor(self, array: np.ndarray) -> Tensor:
        host = torch.from_numpy(np.ascontiguousarray(array))
        return host if self.device.type == "cpu" else host.pin_memory().to(self.device, non_blocking=True)

    @cached_property
    def lengths(self) -> Tensor:
        """[B]"""
        return self.tensor(self.host_lengths)

    @cached_property
    def rows(self) -> Tensor:
        """[N]: the sequence of each token."""
        return self.tensor(self.host_rows)

    @cached_property
    def positions(self) -> Tensor:
        """[N]: the place of each token in its sequence."""
        return self.tensor(self.host_positions)

    @cached_property
    def mask(self) -> Tensor:
        """[B, S]: true at real tokens."""
        return self.tensor(self.host_mask)

    @cached_property
    def bias(self) -> Tensor:
        """[B, S]: added to attention scores, it hides the padding."""
        return self.tensor(np.where(self.host_mask, 0, -np.inf).astype(np.float32))

    @cached_property
    def _slots(self) -> Tensor:
        return self.tensor(np.flatnonzero(self.host_mask))

    def pad(self, x: Tensor) -> Tensor:
        """[N, ...] → [B, S, ...], filled with zeros."""
        if self.tokens < self.host_mask.size:
            x = x.new_zeros(self.host_mask.size, *x.shape[1:]).index_copy_(0, self._slots, x)
        return x.unflatten(0, (self.sequences, self.longest))

    def pack(self, x: Tensor) -> Tensor:
        """[B, S, ...] → [N, ...]"""
        x = x.flatten(0, 1)
        return x.index_select(0, self._slots) if self.tokens < self.host_mask.size else x

    def sum(self, x: Tensor) -> Tensor:
        """[N, ...] → [B, ...]: each sequence's total."""
        return self.pad(x).sum(dim=1)

    def mean(self, x: Tensor) -> Tensor:
        """[N, D] → [B, D]"""
        return self.sum(x) / self.lengths[:, None]


@dataclass(frozen=True)
class Packed:
    """Sequences laid end to end, without padding."""

    data: Tensor  # vectors [N, D], or ids [N], or with word features ids [N, 1 + F]
    layout: Layout


@dataclass(frozen=True)
class Text(Packed):
    """A text source."""

    copy_ids: Tensor  # [N]: the target id of each word; outside that vocabulary, V + where it first stands

    @classmethod
    def of(cls, sources: Sequence[Ids], copy_ids: Sequence[Ids], device: torch.device) -> Self:
        layout = Layout([len(source) for source in sources], device)
        ids, for_copying = (layout.tensor(np.concatenate(x).astype(np.int64)) for x in (sources, copy_ids))
        return cls(ids, layout, for_copying)


@dataclass(frozen=True)
class Images:
    """Pictures or spectrograms, padded with zeros on the right and below."""

    data: Tensor  # [B, C, H, W]
    heights: np.ndarray  # [B]
    layout: Layout  # of the columns

    @classmethod
    def of(cls, pictures: Sequence[np.ndarray], device: torch.device) -> Self:
        shapes = np.array([picture.shape for picture in pictures])
        data = np.zeros((len(pictures), *shapes.max(axis=0)), np.float32)
        for padded, picture in zip(data, pictures, strict=True):
            padded[:, : picture.shape[1], : picture.shape[2]] = picture
        layout = Layout(shapes[:, 2], device)
        return cls(layout.tensor(data), shapes[:, 1], layout)

    def part(self, rows: slice) -> Self:
        layout = Layout(self.layout.host_lengths[rows], self.layout.device)
        return type(self)(self.data[rows, ..., : layout.longest], self.heights[rows], layout)

    @property
    def host_mask(self) -> np.ndarray:
        """[B, H, W]: true at real cells."""
        rows = np.arange(self.data.shape[2]) < self.heights[:, None]
        return rows[:, :, None] & self.layout.host_mask[:, None]

    @property
    def real_cells(self) -> Tensor:
        """Their indices among the B × H × W."""
        return self.layout.tensor(np.flatnonzero(self.host_mask))


Source = Text | Images


@dataclass(frozen=True)
class Batch:
    src: Source
    tgt_in: Packed  # <s> and the target
    tgt_out: Tensor  # [N]: the target and </s>
    tgt_copy_ids: Tensor  # [N]: the same, but a source word outside the vocabulary has its copy id
    links: Tensor | None = None  # [L, 2]: a target token among the N, and a source position aligned to it
    counted: Tensor | None = None  # [N]: 0 in the sentences that only fill it up to a fixed shape, or else 1

    @classmethod
    def of(
        cls,
        src: Source,
        targets: Sequence[Ids],
        vocab_size: int,
        links: Sequence[np.ndarray] = (),
        specials: SpecialIds = SpecialIds(),
    ) -> Self:
        """From targets in copy ids, and each example's links as [source position, target position] rows."""
        lengths = np.array([len(target) for target in targets])
        return cls.of_packed(
            src, np.concatenate(targets).astype(np.int64), lengths, vocab_size, links, specials
        )

    @classmethod
    def of_packed(
        cls,
        src: Source,
        copy_ids: np.ndarray,
        lengths: np.ndarray,
        vocab_size: int,
        links: Sequence[np.ndarray] = (),
        specials: SpecialIds = SpecialIds(),
    ) -> Self:
        """The same from targets that lie end to end."""
        ids = np.where(copy_ids < vocab_size, copy_ids, specials.unk)
        ends = lengths.cumsum()
        layout = Layout(lengths + 1, src.layout.device)
        tgt_in = Packed(layout.tensor(np.insert(ids, ends - lengths, specials.start)), layout)
        tgt_out, tgt_copy_ids = (layout.tensor(np.insert(x, ends, specials.eos)) for x in (ids, copy_ids))
        firsts = ends - lengths + np.arange(len(lengths))
        pairs = [own[:, ::-1] + (firsts[number], 0) for number, own in enumerate(links)]
        return cls(
            src, tgt_in, tgt_out, tgt_copy_ids, layout.tensor(np.concatenate(pairs)) if pairs else None
        )


@dataclass(frozen=True)
class Memory:
    """What an encoder makes of a source."""

    states: Tensor  # [N, D]
    layout: Layout
    final: tuple[Tensor, ...] = ()  # an RNN's last state: h, or h and c, each [layers, B, D]


@dataclass(frozen=True)
class Decoded:
    hidden: Tensor  # [N, D]; R rows when stepping
    attention: Tensor | None = None  # [N, S], if the decoder was started with `attention`
    alignment: Tensor | None = None  # [N, S], if other weights than those tell alignments better

    @property
    def aligning(self) -> Tensor | None:
        return self.attention if self.alignment is None else self.alignment


@dataclass(frozen=True)
class Loss:
    """Sums over a batch's target tokens; only the trainer divides."""

    total: Tensor  # what training minimises
    cross_entropy: Tensor  # without label smoothing, for perplexity
    correct: Tensor  # tokens that the model ranks first
    extras: Mapping[str, tuple[Tensor, int]] = field(
        default_factory=dict
    )  # to log: a sum, and what it is over


class State(Protocol):
    """A decoder's progress on R hypotheses: equally many for each sentence, in adjacent rows."""

    def select(self, rows: Tensor, sentences: Tensor | None) -> None:
        """Go on with these rows, which may repeat. If some sentences ended, `sentences` lists the others."""
