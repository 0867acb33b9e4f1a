"""From examples to tensors."""

from collections.abc import Sequence

import numpy as np
import torch

from onmtlite.batch import Batch, Layout, Text
from onmtlite.data.lexicon import Example, Lexicon
from onmtlite.data.prepared import Dataset


def collate(examples: Sequence[Example], lexicon: Lexicon, device: torch.device) -> Batch:
    src, vocab = lexicon.src.collate(examples, device), lexicon.tgt.vocab
    links = [example.links for example in examples if example.links is not None]
    return Batch.of(src, [example.tgt for example in examples], len(vocab), links, vocab.specials)


def load_batch(dataset: Dataset, examples: np.ndarray, device: torch.device) -> Batch:
    """As `collate`, but plain text goes from the shards to tensors with no loop over sentences."""
    lexicon = dataset.lexicon
    if not lexicon.src.is_text or lexicon.has_features or dataset.has_links:
        return collate([dataset[number] for number in examples], lexicon, device)
    src, tgt = dataset.sequences("src", examples), dataset.sequences("tgt", examples)
    layout, vocab_size, ids_of = Layout(src.lengths, device), len(lexicon.tgt.vocab), dataset.vocabulary_ids

    def pairs(rows: np.ndarray, tokens: np.ndarray) -> np.ndarray:
        return rows * len(ids_of["tgt"]) + tokens

    src_copy_ids, tgt_copy_ids = ids_of["tgt"][src.ids], ids_of["tgt"][tgt.ids]
    strange = np.flatnonzero(src_copy_ids == lexicon.tgt.vocab.specials.unk)
    if len(strange):  # see `Lexicon.copy_ids`
        words, first, word = np.unique(pairs(layout.host_rows, src.ids)[strange], True, True)
        word_ids = vocab_size + layout.host_positions[strange[first]]
        src_copy_ids[strange] = word_ids[word]
        in_target = pairs(np.arange(len(examples)).repeat(tgt.lengths), tgt.ids)
        copied = np.flatnonzero(np.isin(in_target, words))
        tgt_copy_ids[copied] = word_ids[words.searchsorted(in_target[copied])]
    text = Text(layout.tensor(ids_of["src"][src.ids]), layout, layout.tensor(src_copy_ids))
    return Batch.of_packed(text, tgt_copy_ids, tgt.lengths, vocab_size, specials=lexicon.tgt.vocab.specials)
