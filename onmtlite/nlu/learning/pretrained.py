"""Running a frozen encoder of `transformers` over messages."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from threading import Lock

import numpy as np
import torch
from torch import Tensor, nn
from transformers import AutoModel, AutoTokenizer

from onmtlite.errors import UserError
from onmtlite.models.layers.matmul import MatmulModule, freeze
from onmtlite.nlu.learning.progress import with_progress
from onmtlite.nlu.message import Message, Token
from onmtlite.runtime.devices import limit_kernel_caches

_BATCH_SIZE = 32
_MAX_SUBWORDS = 512


class _FastLinear(nn.Linear, MatmulModule):
    """The toolkit's matmuls, which are faster on many CPUs."""

    def forward(self, input: Tensor) -> Tensor:
        rows = input.reshape(-1, self.in_features)
        return self.matmul(rows, self.weight, self.bias).view(*input.shape[:-1], -1)


class PretrainedEncoder:
    def __init__(self, source: str, cache_dir: str | None) -> None:
        try:
            self._tokenizer = AutoTokenizer.from_pretrained(
                source, cache_dir=cache_dir, trust_remote_code=False
            )
            self._model = AutoModel.from_pretrained(source, cache_dir=cache_dir, trust_remote_code=False)
        except (OSError, ValueError, RuntimeError) as error:
            cause = (
                "the folder holds no model" if Path(source).is_dir() else "no such folder, and no download"
            )
            detail = str(error).strip().partition("\n")[0]
            raise UserError(
                f"Cannot load the weights {source} for LanguageModelFeaturizer: {cause} ({detail}). "
                "Set model_weights to a name on the Hugging Face hub, or to a folder."
            ) from None
        if not self._tokenizer.is_fast:
            raise UserError(
                f"The tokenizer of {source} gives no offsets; choose weights with a tokenizer.json."
            )
        self._model.float().eval()
        positions = getattr(self._model.config, "max_position_embeddings", 0)
        # RoBERTa and its kin set two positions aside.
        limits = _MAX_SUBWORDS, self._tokenizer.model_max_length, positions - 2
        self._max_subwords = min(limit for limit in limits if limit > 0)
        self._tokenizing = Lock()  # a fast tokenizer changes its own settings at each call
        for layer in self._model.modules():
            if type(layer) is nn.Linear:
                layer.__class__ = _FastLinear
        freeze(self._model)
        limit_kernel_caches()

    def encode(
        self, messages: Sequence[Message], shows_progress: bool
    ) -> Iterator[tuple[Message, np.ndarray, np.ndarray]]:
        """In any order, each with its tokens' vectors and its own: both are means over subwords."""
        if not messages:
            return
        with self._tokenizing:
            texts = [
                message.text.encode(errors="replace").decode() for message in messages
            ]  # lone surrogates
            cut = self._tokenizer(
                texts, truncation=True, max_length=self._max_subwords, return_offsets_mapping=True
            )
        ids, offsets = cut["input_ids"], cut["offset_mapping"]
        order = sorted(range(len(messages)), key=lambda number: len(ids[number]))
        batches: Iterable[list[int]] = (
            order[at : at + _BATCH_SIZE] for at in range(0, len(order), _BATCH_SIZE)
        )
        if shows_progress:
            batches = with_progress(batches, "LanguageModelFeaturizer", -(-len(order) // _BATCH_SIZE))
        for batch in batches:
            for number, states in zip(
                batch, self._states([ids[number] or [0] for number in batch]), strict=True
            ):
                tokens = _token_means(messages[number].tokens, offsets[number] or [(0, 0)], states)
                yield messages[number], tokens, states.mean(axis=0, keepdims=True)

    @torch.inference_mode()
    def _states(self, rows: list[list[int]]) -> list[np.ndarray]:
        lengths = torch.tensor([len(row) for row in rows])
        padding = self._tokenizer.pad_token_id or 0
        ids = nn.utils.rnn.pad_sequence(
            list(map(torch.tensor, rows)), batch_first=True, padding_value=padding
        )
        mask = (torch.arange(ids.shape[1]) < lengths[:, None]).long()
        states = self._model(input_ids=ids, attention_mask=mask).last_hidden_state.numpy()
        return [own[: len(row)] for own, row in zip(states, rows, strict=True)]


def _token_means(tokens: Sequence[Token], offsets: list[tuple[int, int]], states: np.ndarray) -> np.ndarray:
    """Zeros for a token beyond the model's reach."""
    starts, ends = np.array(offsets).T
    edges = np.array([(token.start, token.end) for token in tokens])
    overlaps = ((starts < edges[:, 1:]) & (edges[:, :1] < ends) & (starts < ends)).astype(np.float32)
    return overlaps @ states / np.maximum(overlaps.sum(axis=1, keepdims=True), 1)
