"""Older names and templates, and what stands in for the components of spaCy, MITIE and ConveRT."""

import logging
from dataclasses import replace

from onmtlite.errors import UserError, suggestion
from onmtlite.nlu.pipeline_config import Step, default_pipeline

logger = logging.getLogger(__name__)

OLD_NAMES = {
    "tokenizer_whitespace": "WhitespaceTokenizer",
    "tokenizer_jieba": "JiebaTokenizer",
    "tokenizer_spacy": "SpacyTokenizer",
    "tokenizer_mitie": "MitieTokenizer",
    "nlp_spacy": "SpacyNLP",
    "nlp_mitie": "MitieNLP",
    "intent_entity_featurizer_regex": "RegexFeaturizer",
    "intent_featurizer_count_vectors": "CountVectorsFeaturizer",
    "intent_featurizer_ngrams": "NGramFeaturizer",
    "intent_featurizer_spacy": "SpacyFeaturizer",
    "intent_featurizer_mitie": "MitieFeaturizer",
    "intent_classifier_tensorflow_embedding": "EmbeddingIntentClassifier",
    "intent_classifier_sklearn": "SklearnIntentClassifier",
    "intent_classifier_keyword": "KeywordIntentClassifier",
    "intent_classifier_mitie": "MitieIntentClassifier",
    "ner_crf": "CRFEntityExtractor",
    "ner_synonyms": "EntitySynonymMapper",
    "ner_spacy": "SpacyEntityExtractor",
    "ner_mitie": "MitieEntityExtractor",
    "ner_duckling_http": "DucklingEntityExtractor",
    "DucklingHTTPExtractor": "DucklingEntityExtractor",
}
_LEFT_OUT = {
    "SpacyNLP": "no spaCy model is loaded, so there are no lemmas or parts of speech",
    "MitieNLP": "no MITIE vectors are loaded",
    "HFTransformersNLP": "LanguageModelFeaturizer loads the weights that it names",
    "SpacyEntityExtractor": "spaCy's own types, such as PERSON, are no longer found; annotate those you need",
    "NGramFeaturizer": "for character n-grams, use CountVectorsFeaturizer with `analyzer: char_wb`",
}
_TOKENIZERS = ("SpacyTokenizer", "MitieTokenizer", "ConveRTTokenizer", "LanguageModelTokenizer")
_VECTORS = ("SpacyFeaturizer", "MitieFeaturizer", "ConveRTFeaturizer")
_MITIE_LEARNERS = {
    "MitieIntentClassifier": "LogisticRegressionClassifier",
    "MitieEntityExtractor": "CRFEntityExtractor",
}
_COUNTS, _LANGUAGE_MODEL = "CountVectorsFeaturizer", "LanguageModelFeaturizer"
_NO_VECTORS = f"words that the data lacks are no longer known, unless you add {_LANGUAGE_MODEL}"
_PRETRAINED_TEMPLATES = (
    "pretrained_embeddings_spacy",
    "pretrained_embeddings_convert",
    "spacy_sklearn",
    "mitie",
    "mitie_sklearn",
)
_TEMPLATES = ("supervised_embeddings", "tensorflow_embedding", "keyword", *_PRETRAINED_TEMPLATES)
REPLACED = (*_LEFT_OUT, *_TOKENIZERS, *_VECTORS, *_MITIE_LEARNERS, "EmbeddingIntentClassifier")
_BY_LOWER_CASE = {name.lower(): name for name in REPLACED} | {k.lower(): v for k, v in OLD_NAMES.items()}


def default_steps(language: str, place: str = "") -> list[Step]:
    return [
        Step(item["name"], {key: value for key, value in item.items() if key != "name"}, place)
        for item in default_pipeline(language)
    ]


def template(named: Step, language: str) -> list[Step]:
    """For `pipeline: NAME`."""
    if (name := named.name.lower()) not in _TEMPLATES:
        raise UserError(
            f"{named.where}pipeline must be a list of `- name: ...`, and {named.name} is no template."
            f"{suggestion(name, _TEMPLATES)}"
        )
    if name == "keyword":
        return [replace(named, name="KeywordIntentClassifier")]
    steps = [step for step in default_steps(language, named.place) if step.name != "FallbackClassifier"]
    change = _NO_VECTORS if name in _PRETRAINED_TEMPLATES else "one classifier learns intents and entities"
    return _replaced(named, steps, change)


def modernize(given: list[Step], language: str) -> list[Step]:
    steps = [replace(step, name=_BY_LOWER_CASE.get(step.name.lower(), step.name)) for step in given]
    modern: list[Step] = []
    for step in steps:
        modern += _stand_ins(step, steps, modern, language)
    # Under its first names, a pipeline could do without a tokenizer.
    is_old = any(step.name.lower() in OLD_NAMES for step in given)
    if is_old and not any(step.name.lower().endswith("tokenizer") or "." in step.name for step in modern):
        modern.insert(0, default_steps(language)[0])
        logger.info("The pipeline has no tokenizer, so %s is added.", modern[0].name)
    return modern


def _stand_ins(step: Step, given: list[Step], earlier: list[Step], language: str) -> list[Step]:
    names = {other.name for other in (*given, *earlier)}
    if step.name in _LEFT_OUT:
        return _replaced(step, [], _LEFT_OUT[step.name])
    if step.name in _TOKENIZERS:
        tokenizer = replace(step, name=default_steps(language)[0].name)
        return _replaced(step, [tokenizer], "text may be split at other places")
    if step.name in _VECTORS:
        alias = str(step.parameters.get("alias") or step.name)
        if any(alias in str(other.parameters.get("featurizers")) for other in given):
            return _replaced(step, _counts(step, language, alias=alias), _NO_VECTORS)
        return _replaced(
            step, [] if names & {_COUNTS, _LANGUAGE_MODEL} else _counts(step, language), _NO_VECTORS
        )
    if step.name in _MITIE_LEARNERS:
        lacks_counts = step.name == "MitieIntentClassifier" and _COUNTS not in {one.name for one in earlier}
        learner = replace(step, name=_MITIE_LEARNERS[step.name])
        return _replaced(step, [*(_counts(step, language) if lacks_counts else []), learner], _NO_VECTORS)
    if step.name == "SklearnIntentClassifier" and names & set(_VECTORS) and _LANGUAGE_MODEL not in names:
        learner = replace(step, name="LogisticRegressionClassifier")
        return _replaced(step, [learner], "it learns from counts, as no dense featurizer is left")
    if step.name == "EmbeddingIntentClassifier":
        learner = Step("DIETClassifier", step.parameters | {"entity_recognition": False}, step.place)
        return _replaced(step, [learner], "its successor learns the intents alone")
    if step.name == _LANGUAGE_MODEL:
        loaders = [other.parameters for other in given if other.name == "HFTransformersNLP"]
        return [replace(step, parameters=(loaders[0] if loaders else {}) | step.parameters)]
    return [step]


def _counts(step: Step, language: str, **parameters: str) -> list[Step]:
    return [
        replace(default, parameters=default.parameters | parameters)
        for default in default_steps(language, step.place)
        if default.name == _COUNTS
    ]


def _replaced(step: Step, stand_ins: list[Step], change: str) -> list[Step]:
    names = ", ".join(dict.fromkeys(stand_in.name for stand_in in stand_ins))
    logger.warning(
        "%s%s is %s: %s.", step.where, step.name, f"replaced by {names}" if names else "left out", change
    )
    return stand_ins
