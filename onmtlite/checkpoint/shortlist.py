"""A lexical shortlist, and its place in a checkpoint."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import torch

from onmtlite.checkpoint.format import TORCH, Checkpoint
from onmtlite.data.lexicon import Side
from onmtlite.errors import UserError
from onmtlite.io import container
from onmtlite.io.storage import is_url

_SECTION = "shortlist."


@dataclass(frozen=True)
class Shortlist:
    """The target tokens that are likely for any source, and those that each source token makes likely."""

    frequent: np.ndarray
    offsets: np.ndarray  # [source V + 1]: where each source token's `targets` start
    targets: np.ndarray

    def of(self, source_id: int) -> np.ndarray:
        return self.targets[self.offsets[source_id] : self.offsets[source_id + 1]]

    def candidates(self, source_ids: np.ndarray) -> np.ndarray:
        """Sorted, and without the special tokens."""
        own = map(self.of, np.unique(source_ids).tolist())
        return np.unique(np.concatenate([self.frequent, *own]))

    def vmap_lines(self, src: Side, tgt: Side) -> Iterator[str]:
        """As CTranslate2's vocabulary map, where an empty source stands for any."""
        always = [*sorted(tgt.vocab.reserved), *self.frequent.tolist()]
        yield f"\t{' '.join(tgt.vocab.decode(always))}\n"
        for source_id, token in enumerate(src.vocab.tokens):
            if targets := self.of(source_id).tolist():
                yield f"{token}\t{' '.join(tgt.vocab.decode(targets))}\n"

    def store(self, path: str) -> None:
        """Replace the checkpoint with one that also holds this, and no earlier shortlist."""
        own = {_SECTION + name: torch.tensor(array) for name, array in vars(self).items()}
        real = path if is_url(path) else Path(path).resolve()
        container.write(
            real, container.read_header(path), container.read_arrays(path, "", TORCH) | own, TORCH
        )

    @classmethod
    def stored_in(cls, checkpoint: Checkpoint) -> Self | None:
        arrays = {name: tensor.numpy() for name, tensor in checkpoint.tensors(_SECTION).items()}
        src = checkpoint.lexicon.src
        if not arrays or not src.is_text:
            return None
        with container.intact(checkpoint.path):
            shortlist = cls(**arrays)
            ids = np.concatenate([shortlist.frequent, shortlist.targets])
            if (
                any(array.dtype.kind != "i" for array in arrays.values())
                or shortlist.offsets.shape != (len(src.vocabs[0]) + 1,)
                or ((ids < 0) | (ids >= len(checkpoint.lexicon.tgt.vocab))).any()
            ):
                raise ValueError("its shortlist does not fit its vocabularies")
        return shortlist

    @classmethod
    def required_of(cls, checkpoint: Checkpoint) -> Self:
        if shortlist := cls.stored_in(checkpoint):
            return shortlist
        raise UserError(
            f"{checkpoint.path} has no shortlist; run onmtlite shortlist -model {checkpoint.path} "
            "-data PREPARED."
        )
