"""From examples to tensors."""

from collections.abc import Sequence

import torch

from onmtlite.batch import Batch, Images, Source, Text
from onmtlite.data.lexicon import Example, Lexicon


def collate_sources(examples: Sequence[Example], device: torch.device) -> Source:
    sources = [example.src for example in examples]
    if not examples[0].words:
        return Images.of(sources, device)
    return Text.of(sources, [example.copy_ids for example in examples], device)


def collate(examples: Sequence[Example], lexicon: Lexicon, device: torch.device) -> Batch:
    targets = [example.tgt for example in examples]
    links = [example.links for example in examples if example.links is not None]
    return Batch.of(collate_sources(examples, device), targets, len(lexicon.tgt.vocab), links)
