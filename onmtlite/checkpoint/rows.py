"""Carrying embeddings and output layers over from one vocabulary to another."""

from collections.abc import Mapping
from functools import cached_property

import torch
from torch import Tensor

from onmtlite.data.adaptation import row_sources
from onmtlite.data.lexicon import Lexicon

# The modules whose tensors have a row for each token of a side.
_SIDE_OF = {
    "src_embeddings.words.": "src",
    "tgt_embeddings.words.": "tgt",
    "generator.projection.": "tgt",
    "ctc.": "tgt",
}


class RowMap:
    """A kept token keeps its row. A new one starts from the mean of its relatives' rows, or else of all."""

    def __init__(self, old: Lexicon, new: Lexicon) -> None:
        self._old, self._new = old.sides, new.sides

    def applied(self, name: str, tensor: Tensor) -> Tensor:
        """`name` is a weight's, or that of a weight's optimizer state."""
        side = side_of(name)
        if side not in self._sources or not tensor.dim() or len(tensor) != len(self._old[side].vocab):
            return tensor
        sources = self._sources[side]
        mapped = tensor[torch.tensor([rows[0] if rows else 0 for rows in sources])]
        mapped[[row for row, rows in enumerate(sources) if not rows]] = tensor.mean(dim=0)
        for row, rows in enumerate(sources):
            if len(rows) > 1:
                mapped[row] = tensor[list(rows)].mean(dim=0)
        return mapped

    def applied_to(self, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
        return {name: self.applied(name, tensor) for name, tensor in tensors.items()}

    def added(self, side: str) -> list[int]:
        """The rows of the tokens that only the new vocabulary has."""
        known = set(self._old[side].vocab.tokens)
        return [row for row, token in enumerate(self._new[side].vocab.tokens) if token not in known]

    @cached_property
    def _sources(self) -> dict[str, list[tuple[int, ...]]]:
        return {
            side: row_sources(self._old[side], new)
            for side, new in self._new.items()
            if new.vocab.tokens != self._old[side].vocab.tokens
        }


def side_of(name: str) -> str:
    """Whose tokens the rows of this weight stand for; empty if none's."""
    return next((side for prefix, side in _SIDE_OF.items() if name.startswith(prefix)), "")
