"""Running an encoder of `transformers` over messages, and fine-tuning it."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from threading import Lock
from typing import Any

import numpy as np
import torch
import transformers
from torch import Tensor, nn
from transformers import AutoModel, AutoTokenizer

from onmtlite.errors import UserError
from onmtlite.inference.quantization import Int8Matmul
from onmtlite.models.layers.matmul import MatmulModule, freeze
from onmtlite.models.layers.private_ops import has_int8_linear
from onmtlite.nlu.component import Arrays
from onmtlite.nlu.learning import contrastive
from onmtlite.nlu.learning.progress import with_progress
from onmtlite.nlu.message import Message, Token
from onmtlite.runtime.devices import limit_kernel_caches

logger = logging.getLogger(__name__)

TUNED_SHARE = 0.5  # of the layers, from the top

_BATCH_SIZE = 32
_MAX_SUBWORDS = 512


class _FastLinear(nn.Linear, MatmulModule):
    """The toolkit's matmuls, which are faster on many CPUs."""

    def forward(self, input: Tensor) -> Tensor:
        rows = input.reshape(-1, self.in_features)
        return self.matmul(rows, self.weight, self.bias).view(*input.shape[:-1], -1)


class PretrainedEncoder:
    def __init__(self, source: str, cache_dir: str | None, inner_tokens: bool = True) -> None:
        """With `inner_tokens`, tokens get their vectors from the layers below the last, which tag better."""
        self._inner_tokens = inner_tokens
        try:
            self._tokenizer = AutoTokenizer.from_pretrained(
                source, cache_dir=cache_dir, trust_remote_code=False
            )
            with _no_loading_bar():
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
        self._model.float().eval().requires_grad_(False)
        positions = getattr(self._model.config, "max_position_embeddings", 0)
        # RoBERTa and its kin set two positions aside.
        limits = _MAX_SUBWORDS, self._tokenizer.model_max_length, positions - 2
        self._max_subwords = min(limit for limit in limits if limit > 0)
        self._tokenizing = Lock()  # a fast tokenizer changes its own settings at each call
        for layer in self._model.modules():
            if type(layer) is nn.Linear:
                layer.__class__ = _FastLinear
        limit_kernel_caches()

    def learn_changes(self, texts: Sequence[str], labels: np.ndarray, seconds: float) -> Arrays:
        """What fine-tuning adds to the weights. They stay as they were, until `freeze` is given this."""
        stacks = [own for own in self._model.modules() if isinstance(own, nn.ModuleList)]
        layers = list(max(stacks, key=len, default=[self._model]))
        for layer in layers[int((1 - TUNED_SHARE) * len(layers)) :]:
            layer.requires_grad_()
        weights = {name: own for name, own in self._model.named_parameters() if own.requires_grad}
        before = {name: own.detach().clone() for name, own in weights.items()}
        with torch.enable_grad():
            subwords = self._tokenized(texts)["input_ids"]
            contrastive.finetune(
                list(weights.values()), lambda rows: self._vectors(rows)[1], subwords, labels, seconds
            )
        self._model.requires_grad_(False)
        changes = {name: (own - before[name]).half().numpy() for name, own in weights.items()}
        self._model.load_state_dict(before, strict=False)
        return changes

    def freeze(self, changes: Arrays, compute_type: str) -> None:
        for name, change in changes.items():
            self._model.get_parameter(name).add_(torch.tensor(change))
        freeze(self._model)
        if compute_type == "int8" and not has_int8_linear():
            logger.warning("This processor has no int8 matmuls, so the encoder runs in float32.")
        elif compute_type == "int8":
            for layer in self._model.modules():
                if isinstance(layer, _FastLinear):
                    layer.matmul = Int8Matmul(layer.weight)

    def encode(
        self, messages: Sequence[Message], shows_progress: bool
    ) -> Iterator[tuple[Message, np.ndarray, np.ndarray]]:
        """In any order, each with its tokens' vectors and its own: both are means over subwords."""
        if not messages:
            return
        cut = self._tokenized([message.text for message in messages])
        ids, offsets = cut["input_ids"], cut["offset_mapping"]
        order = sorted(range(len(messages)), key=lambda number: len(ids[number]))
        batches: Iterable[list[int]] = (
            order[at : at + _BATCH_SIZE] for at in range(0, len(order), _BATCH_SIZE)
        )
        if shows_progress:
            batches = with_progress(batches, "LanguageModelFeaturizer", -(-len(order) // _BATCH_SIZE))
        for batch in batches:
            with torch.inference_mode():
                for_tokens, sentences = map(Tensor.numpy, self._vectors([ids[number] for number in batch]))
            for number, states, sentence in zip(batch, for_tokens, sentences, strict=True):
                spans = offsets[number] or [(0, 0)]
                tokens = _token_means(messages[number].tokens, spans, states[: len(spans)])
                yield messages[number], tokens, sentence[None]

    def _tokenized(self, texts: Sequence[str]) -> Any:
        whole = [text.encode(errors="replace").decode() for text in texts]  # without lone surrogates
        with self._tokenizing:
            return self._tokenizer(
                whole, truncation=True, max_length=self._max_subwords, return_offsets_mapping=True
            )

    def _vectors(self, rows: list[list[int]]) -> tuple[Tensor, Tensor]:
        """Of the subwords, [texts, padded subwords, width], and of the texts, [texts, width]."""
        rows = [row or [0] for row in rows]
        lengths = torch.tensor([len(row) for row in rows])
        padding = self._tokenizer.pad_token_id or 0
        ids = nn.utils.rnn.pad_sequence(
            list(map(torch.tensor, rows)), batch_first=True, padding_value=padding
        )
        mask = (torch.arange(ids.shape[1]) < lengths[:, None]).long()
        output = self._model(input_ids=ids, attention_mask=mask, output_hidden_states=self._inner_tokens)
        last, layers = output.last_hidden_state, output.hidden_states or ()
        inner = layers[len(layers) // 2 : -1]
        sentences = (last * mask[..., None]).sum(dim=1) / lengths[:, None]
        return torch.stack(inner).mean(dim=0) if inner else last, sentences


@contextmanager
def _no_loading_bar() -> Iterator[None]:
    """It would break into the log, even with --quiet. Downloads keep their bars."""
    set_hook = getattr(transformers.logging, "set_tqdm_hook", lambda _: None)  # which older releases lack
    before = set_hook(lambda bar, arguments, keywords: bar(*arguments, **keywords | {"disable": True}))
    try:
        yield
    finally:
        set_hook(before)


def _token_means(tokens: Sequence[Token], offsets: list[tuple[int, int]], states: np.ndarray) -> np.ndarray:
    """Zeros for a token beyond the model's reach."""
    starts, ends = np.array(offsets).T
    edges = np.array([(token.start, token.end) for token in tokens])
    overlaps = ((starts < edges[:, 1:]) & (edges[:, :1] < ends) & (starts < ends)).astype(np.float32)
    return overlaps @ states / np.maximum(overlaps.sum(axis=1, keepdims=True), 1)
