"""Writing and reading a checkpoint. docs/formats.md describes the file."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import safetensors.torch
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from onmtlite import __version__
from onmtlite.checkpoint.huggingface.reading import read_pretrained
from onmtlite.checkpoint.opennmt.convert import read_opennmt
from onmtlite.data.lexicon import Lexicon, Side
from onmtlite.errors import UserError
from onmtlite.io import container
from onmtlite.io.container import Format, Framework, Header
from onmtlite.io.hub import is_ctranslate2_folder, is_pretrained, looks_like_hub_name
from onmtlite.models.builder import DataShape, ModelSpec
from onmtlite.models.seq2seq import Seq2Seq
from onmtlite.options import Config

CHECKPOINT = Format("checkpoint", 2)
TORCH = Framework(
    "pt",
    safetensors.torch.save_file,
    lambda tensor: tensor.detach().cpu().contiguous(),
    lambda tensor: tensor.as_strided((tensor.numel(),), (1,)).view(torch.uint8).numpy(),  # NumPy has no bf16
)


@dataclass(frozen=True)
class Snapshot:
    """What changes from one checkpoint of a run to the next."""

    step: int
    weights: Mapping[str, Tensor]
    training: Header = field(default_factory=dict)  # with the tensors below, what only resuming needs
    training_tensors: Mapping[str, Tensor] = field(default_factory=dict)
    is_imported: bool = False
    pretrained: Header = field(default_factory=dict)
    traits: Header = field(default_factory=dict)
    summary: Header = field(default_factory=dict)


def write_checkpoint(path: str, spec: ModelSpec, lexicon: Lexicon, snapshot: Snapshot) -> None:
    header = {
        "written_by": f"onmtlite {__version__}",
        "step": snapshot.step,
        "model": spec.values(),
        "training": snapshot.training,
        "lexicon": lexicon.to_header(),
    }
    if snapshot.is_imported:
        header["imported"] = True
    if snapshot.pretrained:
        header["pretrained"] = snapshot.pretrained
    if snapshot.traits:
        header["traits"] = snapshot.traits
    if snapshot.summary:
        header["summary"] = snapshot.summary
    arrays = {
        f"{section}.{name}": tensor
        for section, tensors in (("model", snapshot.weights), ("training", snapshot.training_tensors))
        for name, tensor in tensors.items()
    }
    container.write(path, CHECKPOINT.stamp(header), arrays, TORCH)


@dataclass(frozen=True)
class Checkpoint:
    """An opened checkpoint. Its tensors are read when asked for, unless the file is one of OpenNMT-py's.

    A pretrained model, on the Hugging Face Hub or in a folder, opens as one too.
    """

    path: str
    step: int
    model_options: Header
    lexicon: Lexicon
    training: Header
    is_imported: bool = False  # OpenNMT-py trained it, so its text may have been split before it got there
    pretrained: Header = field(default_factory=dict)  # the hub model that it is, or that it started from
    traits: Header = field(default_factory=dict)  # of its training pairs, as `TextTraits` has them
    summary: Header = field(default_factory=dict)  # what a model card needs of a dropped `training`
    _converted: Mapping[str, Tensor] | None = field(default=None, repr=False, compare=False)

    @classmethod
    def open(cls, path: str) -> Self:
        if is_pretrained(path):
            return cls.of_header(path, *read_pretrained(path))
        if is_ctranslate2_folder(path):
            raise UserError(
                f"{path} is a CTranslate2 folder, which only CTranslate2 reads. Give the checkpoint that "
                "it was made from; -engine ctranslate2 converts that as it loads."
            )
        if looks_like_hub_name(path):
            raise UserError(f"There is no checkpoint {path}. For a model on the Hub, give hf://{path}.")
        if container.is_torch_save(path):
            return cls.of_header(path, *read_opennmt(path))
        return cls.of_header(path, container.read_header(path))

    @classmethod
    def of_header(cls, path: str, header: Header, weights: Mapping[str, Tensor] | None = None) -> Self:
        """With `weights`, nothing more is read from the file."""
        CHECKPOINT.check(path, header)
        with container.intact(path):
            return cls(
                path,
                int(header["step"]),
                dict(header["model"]),
                Lexicon.from_header(header["lexicon"]),
                dict(header["training"]),
                bool(header.get("imported")),
                dict(header.get("pretrained", {})),
                dict(header.get("traits", {})),
                dict(header.get("summary", {})),
                weights,
            )

    def tensors(self, prefix: str) -> Mapping[str, Tensor]:
        """A pretrained model's are converted one at a time, as they are looked up."""
        if self._converted is not None:
            return self._converted if prefix == "model." else {}
        return container.read_arrays(self.path, prefix, TORCH)

    def restore_model(self) -> Seq2Seq:
        spec = ModelSpec.read(Config(self.model_options))
        with without_random_init():
            model = spec.build(data_shape(self.lexicon))
        self.load_weights(model, "model.")
        return model

    @torch.no_grad()
    def load_weights(self, model: nn.Module, prefix: str) -> None:
        stored, wanted = self.tensors(prefix), weights_of(model)
        sizes = {name: weight.numel() for name, weight in wanted.items()}
        # The largest first: its two copies then exist while the model's other weights take no memory yet.
        for name in sorted(stored.keys() | wanted.keys(), key=lambda name: (-sizes.get(name, 0), name)):
            weight, place = stored.get(name), wanted.get(name)
            if weight is None or place is None or weight.shape != place.shape:
                raise UserError(f"{self.path} does not fit the model that its options describe, at {name}.")
            place.copy_(weight)


class without_random_init(TorchFunctionMode):
    """A context for building a model whose weights will all be loaded. Drawing them first is slow."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(func, "__module__", None) == "torch.nn.init":
            return kwargs["tensor"]
        return func(*args, **(kwargs or {}))


def data_shape(lexicon: Lexicon) -> DataShape:
    vocab = lexicon.tgt.vocab
    return DataShape(lexicon.src.shape, len(vocab), lexicon.shares_vocab, vocab.specials)


def require_one_lexicon(checkpoints: Sequence[Checkpoint]) -> None:
    """Models can be combined only if an id means the same to all of them."""
    first = checkpoints[0]
    for other in checkpoints[1:]:
        for side in ("src", "tgt"):
            ours, theirs = getattr(first.lexicon, side), getattr(other.lexicon, side)
            if ours != theirs:
                raise UserError(
                    f"{first.path} and {other.path} differ on the {side} side: {_difference(ours, theirs)}. "
                    "Train them on the same prepared data."
                )


def _difference(ours: object, theirs: object) -> str:
    if not (isinstance(ours, Side) and isinstance(theirs, Side)):
        return "their media settings"
    if len(ours.vocab) != len(theirs.vocab):
        return f"vocabularies of {len(ours.vocab)} and {len(theirs.vocab)} tokens"
    for index, tokens in enumerate(zip(ours.vocab.tokens, theirs.vocab.tokens, strict=True)):
        if tokens[0] != tokens[1]:
            return f"token {index} is {tokens[0]} in one and {tokens[1]} in the other"
    return "their subword models, casing or features"


def weights_of(model: nn.Module) -> dict[str, Tensor]:
    """The model's state, with a tied tensor only under its first name."""
    names: dict[Tensor, str] = {}
    for name, tensor in model.state_dict(keep_vars=True).items():
        names.setdefault(tensor, name)
    return {name: tensor for tensor, name in names.items()}
