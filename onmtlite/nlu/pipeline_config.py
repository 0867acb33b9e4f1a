"""A pipeline as plain values: what a config file comes to, and what a model stores."""

from dataclasses import dataclass, field
from typing import Any

from onmtlite.io.storage import redacted

_WITHOUT_SPACES = ("ja", "th", "lo", "km", "my")


@dataclass(frozen=True)
class Step:
    """One item of the pipeline."""

    name: str  # a built-in's name, or `package.module.Class`
    parameters: dict[str, Any] = field(default_factory=dict)
    place: str = field(default="", compare=False)  # `file:line`

    @property
    def where(self) -> str:
        """The start of a message about this step."""
        return f"{self.place}: " if self.place else ""

    @property
    def stored_parameters(self) -> dict[str, Any]:
        """Without the passwords and queries of URLs. A regular expression may only look like one."""
        return {
            key: own if key.endswith("pattern") else redacted(own) for key, own in self.parameters.items()
        }


@dataclass(frozen=True)
class PipelineConfig:
    language: str
    pipeline: tuple[Step, ...] = ()


def language_code(language: str) -> str:
    """`zh` for `zh-CN` or `zh_TW`."""
    return language.replace("_", "-").partition("-")[0].lower()


def default_pipeline(language: str) -> list[dict[str, Any]]:
    code = language_code(language)
    tokenizer, characters = "WhitespaceTokenizer", {"analyzer": "char_wb", "min_ngram": 1, "max_ngram": 4}
    if code == "zh":
        tokenizer = "JiebaTokenizer"
    elif code in _WITHOUT_SPACES:
        tokenizer = "CharacterTokenizer"
    return [
        {"name": tokenizer},
        {"name": "RegexFeaturizer"},
        {"name": "LexicalSyntacticFeaturizer"},
        {"name": "CountVectorsFeaturizer"},
        {"name": "CountVectorsFeaturizer", **characters},
        {"name": "DIETClassifier"},
        {"name": "EntitySynonymMapper"},
        {"name": "ResponseSelector"},
        {"name": "FallbackClassifier"},
    ]
