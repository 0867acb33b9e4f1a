"""The form of a family's table, and how it is read in both directions. The tables are in families.py."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from onmtlite.checkpoint.architecture import TEXT_TRANSFORMER, Architecture

Values = Mapping[str, Any]


@dataclass(frozen=True)
class Copied:
    """A key of config.json whose value is that of some options, less `offset`."""

    default: Any  # transformers', or a function of the config
    options: str
    offset: int = 0

    def read(self, value: Any, width: int) -> dict[str, Any] | None:
        if not isinstance(value, int | float):
            return None
        return dict.fromkeys(self.options.split(), value + self.offset)

    def write(self, options: Architecture) -> Any:
        value = options[self.options.split()[0]]
        if isinstance(value, int):  # a size of 0 turns one of our parts off, and theirs is always on
            return value - self.offset or self.default
        return self.default if value is None else value


@dataclass(frozen=True)
class OneOf:
    """A key of config.json with a few values, each of which stands for some options."""

    default: Any  # as above; None if the key may be absent
    meanings: Mapping[Any, Any]  # an option's value may be a function of the model's width

    def read(self, value: Any, width: int) -> dict[str, Any] | None:
        meaning = next((own for known, own in self.meanings.items() if known == value), None)
        if meaning is None:
            return None
        return {name: own(width) if callable(own) else own for name, own in meaning.items()}

    def write(self, options: Architecture) -> Any:
        """If no value fits, the first."""
        width = options["dec_hid_size"]
        fitting = (
            value for value in self.meanings if not differences(self.read(value, width) or {}, options)
        )
        return next(fitting, next(iter(self.meanings)))


class Unsupported(ValueError):
    """Its argument lists the values of a config that our Transformer cannot follow."""


@dataclass(frozen=True)
class Family:
    """One `model_type` of transformers.

    In `modules`, {stack} is encoder or decoder, {side} is src or tgt, and {n} is a layer's number. Where we
    fuse several of their projections, `a.q+k` stands for `a.q` and then `a.k`.
    """

    model_type: str
    class_name: str
    options: Values  # ours, the same for all of its models
    keys: Mapping[str, Copied | OneOf]
    modules: Mapping[str, str]  # ours → theirs, without `prefix`
    gated_modules: Mapping[str, str] = field(default_factory=dict)  # these win with -gated_ffn
    prefix: str = ""  # of the encoder's and the decoder's names; a file may lack it
    ignored: str = "$^"  # a pattern of stored tensors that have no effect
    constants: Values = field(default_factory=dict)  # keys that other tools want in a config.json
    has_logits_bias: bool = False
    always_shares_embeddings: bool = False  # even where the config unties the output layer
    may_have_two_vocabularies: bool = False
    output_layer: str = "lm_head.weight"

    @property
    def reads_text(self) -> bool:
        return "model_type" not in self.options

    def read_config(self, config: Values) -> dict[str, Any]:
        """Our options, but for those that say which weights are tied."""
        options: dict[str, Any] = TEXT_TRANSFORMER | dict(self.options)
        origins, refused = dict[str, str](), []
        for name, key in self.keys.items():
            if (value := _value(config, name, key.default)) is None:
                continue
            if (meaning := key.read(value, options.get("dec_hid_size", 1))) is None:
                refused.append(f"{name} {value}")
            elif clashes := differences(meaning, options):
                refused.append(f"{name} {value} together with {origins[clashes[0]]}")
            else:
                options |= meaning
                origins |= dict.fromkeys(meaning, f"{name} {value}")
        if refused:
            raise Unsupported(refused)
        return options

    def write_config(self, options: Architecture) -> dict[str, Any]:
        """The nearest config of this family. Reading it back shows whether it is the same model."""
        values = {name: key.write(options) for name, key in self.keys.items()}
        about = {
            "model_type": self.model_type,
            "architectures": [self.class_name],
            "is_encoder_decoder": True,
        }
        return about | dict(self.constants) | {name: own for name, own in values.items() if own is not None}

    def module_names(self, options: Values) -> Iterator[tuple[str, list[str]]]:
        """Each of our modules, with those of theirs that it joins."""
        table = {**self.modules, **(self.gated_modules if options.get("gated_ffn") else {})}
        for stack, side, depth in (("encoder", "src", "enc_layers"), ("decoder", "tgt", "dec_layers")):
            for ours, theirs in table.items():
                if not ours.startswith((stack, side, "{")):
                    continue
                for number in range(options[depth] if "{n}" in ours else 1):
                    path, _, parts = theirs.format(stack=stack, n=number).rpartition(".")
                    names = [f"{path}.{part}" for part in parts.split("+")]
                    yield ours.format(stack=stack, side=side, n=number), names


def differences(some: Values, others: Values) -> list[str]:
    """The names that both have, with unequal values."""
    return [name for name, value in some.items() if name in others and not _is_same(value, others[name])]


def _is_same(one: Any, other: Any) -> bool:
    is_float = isinstance(one, float) and isinstance(other, float)
    return math.isclose(one, other, rel_tol=1e-6) if is_float else one == other


def _value(config: Values, name: str, default: Any | Callable[[Values], Any]) -> Any:
    if config.get(name) is not None:
        return config[name]
    return default(config) if callable(default) else default
