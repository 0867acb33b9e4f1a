"""The features of many messages, as one matrix for each featurizer."""

from collections.abc import Collection, Sequence

import numpy as np
from scipy.sparse import csr_matrix

from onmtlite.nlu.learning.sparse import is_dense, stack
from onmtlite.nlu.message import Features, Matrix, Message


def sentence_blocks(messages: Sequence[Message], aliases: Collection[str] = ()) -> list[Matrix]:
    """Each [messages, width]. A featurizer that only describes tokens is left out, unless all are such."""
    featurizers = _by_featurizer(messages, aliases)
    whole = [stack([own.sentence for own in each]) for each in featurizers if each[0].sentence is not None]
    return whole or [
        stack([_pooled(own.tokens) for own in each]) for each in featurizers if each[0].tokens is not None
    ]


def token_blocks(messages: Sequence[Message], aliases: Collection[str] = ()) -> list[Matrix]:
    """Each [all the messages' tokens, width]."""
    featurizers = _by_featurizer(messages, aliases)
    return [stack([own.tokens for own in each]) for each in featurizers if each[0].tokens is not None]


def token_block_origins(message: Message, aliases: Collection[str] = ()) -> list[int]:
    """Which featurizer gave each of the `token_blocks`. One may give nothing until it is fine-tuned."""
    return [number for number, own in enumerate(message.features_from(aliases)) if own.tokens is not None]


def _by_featurizer(messages: Sequence[Message], aliases: Collection[str]) -> list[tuple[Features, ...]]:
    return list(zip(*(message.features_from(aliases) for message in messages), strict=True))


def _pooled(tokens: Matrix) -> Matrix:
    if is_dense(tokens):
        return tokens.mean(axis=0, keepdims=True)
    return csr_matrix(np.ones((1, tokens.shape[0]), np.float32)) @ tokens
