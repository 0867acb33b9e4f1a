"""The pipeline for a config that names none."""

from typing import Any

from onmtlite.nlu.pipeline_config import language_code

_WITHOUT_SPACES = ("ja", "th", "lo", "km", "my")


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
