"""OpenNMT's tokenizer, from the `onmttok` extra."""

import json
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal, Self

from pydantic import Field

from onmtlite.data.subword import WORD_MARK, read_subword_model
from onmtlite.data.transforms.base import Noise, Transform
from onmtlite.data.transforms.bpe import read_codes
from onmtlite.data.transforms.subword_options import SubwordOptions
from onmtlite.errors import UserError, require_extra
from onmtlite.options.config_file import read_mapping
from onmtlite.registry import transforms

SubwordType = Literal["none", "sentencepiece", "bpe"]

_CASE_MARKUP = ["｟mrk_case_modifier_C｠", "｟mrk_begin_case_region_U｠", "｟mrk_end_case_region_U｠"]


@transforms.register("onmt_tokenize")
@dataclass(frozen=True)
class OnmtTokenize(Transform):
    class Options(SubwordOptions):
        """Transforms: sentencepiece, bpe and onmt_tokenize."""

        src_subword_type: SubwordType = Field(
            "none", description="What onmt_tokenize splits source words with."
        )
        tgt_subword_type: SubwordType = Field("none", description="The same for the target.")
        src_onmttok_kwargs: str = Field(
            "{'mode': 'none'}",
            description="The arguments of pyonmttok.Tokenizer for the source, as a mapping.",
        )
        tgt_onmttok_kwargs: str | None = Field(None, description="The target's; by default, the source's.")

        def arguments(self, side: str) -> dict[str, Any]:
            name = f"{side}_onmttok_kwargs"
            return {"mode": "none"} | read_mapping(name, getattr(self, name) or self.src_onmttok_kwargs)

    splits_words = True

    arguments: str  # JSON
    subword_type: str = "none"
    model: bytes = field(default=b"", repr=False)
    allowed: str = field(default="", repr=False)  # subwords, a line each
    nbest: int = 1
    alpha: float = 0.0

    @classmethod
    def build(cls, options: Options, side: str) -> Self:
        kind, model = options.of(side, "subword_type"), b""
        if kind != "none":
            path = options.model_path(side)
            model = read_codes(path).encode() if kind == "bpe" else read_subword_model(path)
        built = cls(
            cls.without_subwords(options, side).arguments,
            kind,
            model,
            "\n".join(options.allowed_subwords(side)),
            options.of(side, "subword_nbest"),
            options.of(side, "subword_alpha"),
        )
        built.apply([], None)  # so that wrong arguments are found now
        return built

    @classmethod
    def without_subwords(cls, options: Options, side: str) -> Self:
        return cls(json.dumps(options.arguments(side), sort_keys=True, default=str))

    @cached_property
    def tokenizer(self) -> Any:
        require_extra("pyonmttok", "onmttok")
        import pyonmttok

        arguments = json.loads(self.arguments)
        # A checkpoint must hold all that it needs, and must not make us read other files.
        if strangers := [name for name in arguments if name.endswith("_path") or name == "case_feature"]:
            raise UserError(
                f"onmt_tokenize cannot take {strangers[0]} among its arguments; use -src_subword_type, "
                "-src_subword_model, -src_subword_vocab or case_markup."
            )
        with TemporaryDirectory() as folder:
            Path(path := f"{folder}/model").write_bytes(self.model)  # it reads models only from files
            if self.subword_type == "bpe":
                arguments |= {"bpe_model_path": path, "bpe_dropout": self.alpha}
            elif self.subword_type == "sentencepiece":
                nbest = 0 if self.nbest == 1 else self.nbest
                arguments |= {"sp_model_path": path, "sp_nbest_size": nbest, "sp_alpha": self.alpha}
            if self.allowed:
                arguments["vocabulary"] = self.allowed.split("\n")
            try:
                return pyonmttok.Tokenizer(**arguments)
            except (TypeError, ValueError, RuntimeError) as error:
                problem = "a name or a type is wrong" if isinstance(error, TypeError) else error
                raise UserError(f"pyonmttok refuses the arguments {self.arguments}: {problem}.") from None

    def apply(self, tokens: list[str], noise: Noise | None) -> list[str]:
        # With mode none and no model, its one token is the whole line.
        return " ".join(self.tokenizer(" ".join(tokens), training=noise is not None)).split()

    def undo(self, tokens: list[str]) -> list[str]:
        return self.tokenizer.detokenize(tokens).split()

    def for_translation(self) -> Self:
        return replace(self, nbest=1, alpha=0.0)

    def added_tokens(self) -> list[str]:
        return _CASE_MARKUP if self.tokenizer.options["case_markup"] else []

    def seed(self, seed: int) -> None:
        import pyonmttok

        pyonmttok.set_random_seed(seed)

    def has_split(self, line: str) -> bool:
        options = self.tokenizer.options
        return (options["spacer_annotate"] and WORD_MARK in line) or (
            options["joiner_annotate"] and options["joiner"] in line and not options["support_prior_joiners"]
        )
