"""LoRA adapters in PEFT's files."""

import logging
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError
from torch import Tensor

from onmtlite.checkpoint.huggingface.family import Family, Values
from onmtlite.checkpoint.huggingface.weights import (
    DECODER_EMBEDDING,
    ENCODER_EMBEDDING,
    LM_HEAD,
    LOGITS_BIAS,
    SHARED,
    Loader,
    Loaders,
    are_equal,
    open_tensors,
)
from onmtlite.errors import UserError
from onmtlite.io.hub import ADAPTER_CONFIG, Repository, hub_parts, is_pretrained

logger = logging.getLogger(__name__)

ADAPTER_WEIGHTS = "adapter_model.safetensors"
ADAPTERS = ".adapters."  # our weights are named LINEAR.adapters.PROJECTION.down and .up
KEY_PREFIX = "base_model.model."
_MATRICES = {"down": "lora_A.weight", "up": "lora_B.weight"}
_MAGNITUDE = "lora_magnitude_vector"  # DoRA's
_INITS_THAT_KEEP_THE_BASE = (True, False, "gaussian", "eva", "orthogonal")
# These leave the arithmetic alone, or only decide which tensors the file holds. Any other key is refused
# once it is set, so that a new variant of LoRA is never taken for the plain one.
_HARMLESS = re.compile(
    r"task_type|auto_mapping|peft_version|inference_mode|(target|exclude)_modules|layers_\w+|modules_to_save"
    r"|bias|ensure_weight_tying|megatron_core|qalora_group_size|runtime_config|eva_config"
)


class PeftConfig(BaseModel):
    """What adapter_config.json says of the arithmetic, with PEFT's defaults."""

    model_config = ConfigDict(extra="allow", frozen=True, defer_build=True)

    peft_type: str
    base_model_name_or_path: str
    revision: str | None = None
    r: int = Field(8, gt=0)
    lora_alpha: float = Field(8, gt=0)
    alpha_pattern: dict[str, float] | None = None
    rank_pattern: dict[str, int] | None = None  # the matrices' shapes say the same
    lora_dropout: float = 0.0
    use_rslora: bool = False
    use_dora: bool = False
    init_lora_weights: bool | str = True

    def unsupported(self) -> list[str]:
        if self.peft_type != "LORA":
            return [f"peft_type {self.peft_type}"]
        found = [
            key for key, is_set in (self.model_extra or {}).items() if is_set and not _HARMLESS.fullmatch(key)
        ]
        if self.init_lora_weights not in _INITS_THAT_KEEP_THE_BASE:
            found.append(f"init_lora_weights {self.init_lora_weights}, which changes the base model")
        return found

    def scale(self, module: str, rank: int) -> float:
        patterns = (self.alpha_pattern or {}).items()
        alphas = (alpha for pattern, alpha in patterns if re.fullmatch(rf"(.*\.)?({pattern})", module))
        return next(alphas, self.lora_alpha) / (rank**0.5 if self.use_rslora else rank)


@dataclass(frozen=True)
class Adapter:
    repository: Repository
    config: PeftConfig
    base: Repository

    @classmethod
    def of(cls, repository: Repository) -> Self | None:
        """None for a plain model."""
        if not (values := repository.json(ADAPTER_CONFIG)):
            return None
        refusal = f"onmtlite cannot follow the {ADAPTER_CONFIG} of {repository.name}"
        try:
            config = PeftConfig(**values)
        except ValidationError as error:
            problem = error.errors()[0]
            raise UserError(f"{refusal}: {problem['loc'][0]}: {problem['msg']}.") from None
        if found := config.unsupported():
            raise UserError(f"{refusal}: {'; '.join(found)}. Merge it in PEFT, with merge_and_unload.")
        return cls(repository, config, _open_base(repository, config))

    def apply(
        self, base: Loaders, family: Family, options: Values
    ) -> tuple[Loaders, Loaders, dict[str, Any]]:
        """The model's tensors, then our adapters' weights and options.

        An adapter that our LoRA cannot express is merged into the tensors instead.
        """
        own = self._tensors(family)
        projections = list(_projections(family, options))
        adapted = {theirs for _, _, theirs in projections if f"{theirs}.{_MATRICES['down']}" in own}
        updates = {module: self._take_update(own, module, family) for module in adapted}
        if SHARED in own:
            own = dict.fromkeys((ENCODER_EMBEDDING, DECODER_EMBEDDING), own.pop(SHARED)) | own
        if DECODER_EMBEDDING in own and are_equal(base[DECODER_EMBEDDING], base[LM_HEAD]):
            own.setdefault(LM_HEAD, own[DECODER_EMBEDDING])
        if strangers := own.keys() - base.keys() - {LOGITS_BIAS}:
            raise UserError(
                f"{self.repository.name} has the weight {min(strangers)}. onmtlite reads LoRA on the "
                f"attention and feed-forward layers of {self.base.name}. Merge it with PEFT first."
            )
        tensors = base | own  # biases, resized embeddings and modules_to_save are stored whole

        layers = list(dict.fromkeys(name for _, name, theirs in projections if theirs in adapted))
        sizes = {(update.rank, update.scale) for update in updates.values()}
        is_everywhere = all(theirs in adapted for _, name, theirs in projections if name in layers)
        if len(sizes) != 1 or not is_everywhere or self.config.use_dora:
            logger.info("Merged the adapter of %s into %s.", self.repository.name, self.base.name)
            for module, update in updates.items():
                tensors[f"{module}.weight"] = partial(update.merged, tensors[f"{module}.weight"])
            return tensors, {}, {}
        ((rank, scale),) = sizes
        weights = {
            f"{ours}{ADAPTERS}{name}.{matrix}": getattr(updates[theirs], matrix)
            for ours, name, theirs in projections
            if theirs in adapted
            for matrix in _MATRICES
        }
        lora = {"lora_rank": rank, "lora_alpha": scale * rank, "lora_dropout": self.config.lora_dropout}
        return tensors, weights, lora | {"lora_layers": layers}

    def _tensors(self, family: Family) -> Loaders:
        stored = open_tensors(self.repository, ADAPTER_WEIGHTS, "adapter_model.bin")
        return {
            name.removeprefix(KEY_PREFIX).removeprefix(family.prefix).replace(".base_layer", ""): loader
            for name, loader in stored.items()
        }

    def _take_update(self, own: Loaders, module: str, family: Family) -> "_Update":
        names = [*_MATRICES.values(), *([_MAGNITUDE] if self.config.use_dora else [])]
        if missing := [name for name in names if f"{module}.{name}" not in own]:
            raise self.repository.lacks(f"weight {module}.{missing[0]}")
        down, up, *magnitude = (own.pop(f"{module}.{name}") for name in names)
        rank = len(down())
        scale = self.config.scale(family.prefix + module, rank)
        return _Update(f"{module} of {self.repository.name}", rank, scale, down, up, *magnitude)


@dataclass(frozen=True)
class _Update:
    """What an adapter adds to one projection."""

    name: str
    rank: int
    scale: float
    down: Loader
    up: Loader
    magnitude: Loader | None = None

    def merged(self, base: Loader) -> Tensor:
        try:
            weight = base().float().addmm(self.up().float(), self.down().float(), alpha=self.scale)
            return weight * (self.magnitude() / weight.norm(dim=1))[:, None] if self.magnitude else weight
        except RuntimeError:
            raise UserError(f"The adapter on {self.name} has another shape than its base model.") from None


def _open_base(repository: Repository, config: PeftConfig) -> Repository:
    """A relative path may be meant from here or from beside the adapter; any other name is the Hub's."""
    name = config.base_model_name_or_path
    on_the_hub = f"hf://{name}@{config.revision}" if config.revision else f"hf://{name}"
    folders = [] if repository.repo_id else [name, str(repository.folder.parent / name)]
    found = [each for each in (*folders, on_the_hub) if is_pretrained(each)]
    if not found or (base := Repository.open(found[0])).file(ADAPTER_CONFIG):
        raise UserError(
            f"{repository.name} is an adapter for {name}, which is not a model's folder or its name on the "
            f"Hub. Correct base_model_name_or_path in {Path(repository.folder, ADAPTER_CONFIG)}."
        )
    return base


def _projections(family: Family, options: Values) -> Iterator[tuple[str, str, str]]:
    """For each projection that LoRA can adapt: our layer, its name in -lora_layers, and their module."""
    for ours, parts in family.module_names(options):
        layer = ours.rpartition(".")[2]
        if ".layers." in ours and layer != "norm":
            names = ["gate", "widen"] if layer == "widen" and len(parts) == 2 else layer.split("_")
            yield from ((ours, name, part) for name, part in zip(names, parts, strict=True))


def to_peft(
    weights: Mapping[str, Tensor], family: Family, options: Values, base_name: str
) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """The content of adapter_config.json, and the adapters' weights."""
    adapted = [each for each in _projections(family, options) if each[1] in options["lora_layers"]]
    name, revision = hub_parts(base_name) or (base_name, None)
    config = {
        "peft_type": "LORA",
        "task_type": "SEQ_2_SEQ_LM" if family.reads_text else None,
        "base_model_name_or_path": name,
        "revision": revision,
        "r": options["lora_rank"],
        "lora_alpha": options["lora_alpha"],
        "lora_dropout": options["lora_dropout"],
        "bias": "none",
        "target_modules": sorted({theirs.rpartition(".")[2] for _, _, theirs in adapted}),
        "inference_mode": True,
    }
    tensors = {
        f"{KEY_PREFIX}{family.prefix}{theirs}.{their_matrix}": weights[f"{ours}{ADAPTERS}{name}.{matrix}"]
        for ours, name, theirs in adapted
        for matrix, their_matrix in _MATRICES.items()
    }
    return config, tensors
