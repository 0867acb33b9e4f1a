"""The mean of several checkpoints' weights: those of one run, or a fine-tuned model's and its base's."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from onmtlite.checkpoint.format import Checkpoint, Snapshot, require_one_lexicon, weights_of, write_checkpoint
from onmtlite.checkpoint.rows import RowMap, side_of
from onmtlite.data.lexicon import Lexicon
from onmtlite.errors import UserError
from onmtlite.io.checkpoint_names import find_checkpoint
from onmtlite.models.builder import ModelSpec
from onmtlite.models.lora import LoraOptions, merge_adapters
from onmtlite.options import Config

_NO_LORA = LoraOptions().model_dump()


def average_checkpoints(
    paths: Sequence[str],
    output: str,
    shares: Sequence[float] = (),
    dtype: torch.dtype | None = None,
    embedding_shares: Sequence[float] = (),
) -> None:
    """Options and vocabularies come from the first. The result has no optimizer, and the highest step.

    With `shares`, one for each, the mean is weighted. Then, and after fine-tuning a pretrained model, the
    others may lack some of the first one's tokens.
    """
    checkpoints = [Checkpoint.open(find_checkpoint(path)) for path in paths]
    first, merges = checkpoints[0], len(checkpoints) > 1  # a mean of adapters is not that of their products
    for other in checkpoints[1:]:
        if not ((shares or first.pretrained) and _share_tokenizers(first, other)):
            require_one_lexicon([first, other])
    spec = ModelSpec.read(Config(first.model_options | (_NO_LORA if merges else {})))
    shares = shares or [1] * len(paths)
    means = dict(_merged_weights(first) if merges else first.tensors("model."))
    dtypes = {name: dtype if dtype and own.is_floating_point() else own.dtype for name, own in means.items()}
    for place, other in enumerate(checkpoints[1:], 1):
        _require_same_shape(spec, first, other)
        weights, rows = _merged_weights(other), RowMap(other.lexicon, first.lexicon)
        if different := weights.keys() ^ means.keys():
            raise UserError(f"{first.path} and {other.path} differ at {min(different)}.")
        for name, mean in means.items():
            weight = rows.applied(name, weights[name]).to(torch.float32, copy=True)
            if side := side_of(name):  # a token that only the first has keeps its row
                weight[rows.added(side)] = mean[rows.added(side)].float()
            own = embedding_shares if side and embedding_shares else shares
            means[name] = mean.float().lerp(weight, own[place] / sum(own[: place + 1]))
    record = first.training or first.summary
    facts = ["data_sizes", "seconds"] + ["scores"] * (not merges)  # nobody has scored a mean
    snapshot = Snapshot(
        max(each.step for each in checkpoints),
        {name: mean.to(dtypes[name]) for name, mean in means.items()},
        is_imported=any(each.is_imported for each in checkpoints),
        pretrained=first.pretrained,
        traits=first.traits,
        summary={name: record[name] for name in facts if name in record},
    )
    write_checkpoint(output, spec, first.lexicon, snapshot)


def _share_tokenizers(tuned: Checkpoint, base: Checkpoint) -> bool:
    """Whether a token means the same to both. Fine-tuning may have added tokens, a prefix and languages."""
    if tuned.pretrained or base.pretrained:
        if tuned.pretrained.get("family") != base.pretrained.get("family"):
            return False
        return (
            tuned.pretrained["name"] == base.pretrained["name"]  # each may have been trimmed in its own way
            or _has_subwords_of(base.lexicon, tuned.lexicon)
            or _has_subwords_of(tuned.lexicon, base.lexicon)
        )
    ours, theirs = (
        [side.tokenizer.splitters for side in own.lexicon.sides.values()] for own in (tuned, base)
    )
    return ours == theirs and tuned.lexicon.src.vocabs[1:] == base.lexicon.src.vocabs[1:]


def _has_subwords_of(base: Lexicon, tuned: Lexicon) -> bool:
    """Fine-tuning adds only characters, tags, and subwords that the base's tokenizers can already make."""
    known = {token for side in base.sides.values() for token in side.vocab.tokens}
    known.update(token for step in tuned.pretrained_steps for token in (*step.reserved, *step.tags))
    new = {token for side in tuned.sides.values() for token in side.vocab.tokens} - known
    return all(len(own) == 1 or any(step.backend.knows(own) for step in base.pretrained_steps) for own in new)


def _merged_weights(checkpoint: Checkpoint) -> Mapping[str, Tensor]:
    if not checkpoint.model_options.get("lora_rank"):
        return checkpoint.tensors("model.")
    merge_adapters(model := checkpoint.restore_model())
    return {name: weight.detach() for name, weight in weights_of(model).items()}


def _require_same_shape(spec: ModelSpec, first: Checkpoint, other: Checkpoint) -> None:
    for name, value in spec.values(fixed_only=True).items():
        if name not in _NO_LORA and other.model_options.get(name, value) != value:
            raise UserError(
                f"{first.path} has {name} {value}, but {other.path} has {other.model_options[name]}."
            )
