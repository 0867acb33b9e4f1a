"""Whether a pipeline fits together, and fits its data."""

import logging
from collections.abc import Sequence

from onmtlite.errors import UserError
from onmtlite.nlu import kinds
from onmtlite.nlu.component import Component, DataPart
from onmtlite.nlu.config.building import spelling
from onmtlite.nlu.pipeline_config import PipelineConfig, Step, language_code
from onmtlite.nlu.training_data import TrainingData, listed

logger = logging.getLogger(__name__)

_ANSWERING = (kinds.IntentClassifier, kinds.EntityExtractor)
_KINDS: dict[type[Component], str] = {
    kinds.WordTokenizer: "a tokenizer",
    kinds.Featurizer: "a featurizer",
    kinds.SparseFeaturizer: "a sparse featurizer",
    kinds.DenseFeaturizer: "a dense featurizer",
    kinds.IntentClassifier: "an intent classifier",
    kinds.EntityExtractor: "an entity extractor",
}


def check_pipeline(config: PipelineConfig, components: Sequence[Component]) -> None:
    for position, (step, component) in enumerate(zip(config.pipeline, components, strict=True)):
        earlier = components[:position]
        _check_language(step, component, config.language)
        if isinstance(component, kinds.WordTokenizer) and _any_is(earlier, kinds.WordTokenizer):
            raise UserError(f"{step.where}{component.name} is a second tokenizer; keep only one.")
        for needed in component.required_components():
            if not _any_is(earlier, needed):
                cure = "move it up" if _any_is(components[position + 1 :], needed) else "add one"
                name = _KINDS.get(needed, needed.__name__)
                raise UserError(f"{step.where}{component.name} needs {name} before it; {cure}.")
        aliases = [other.alias for other in earlier if isinstance(other, kinds.Featurizer)]
        for alias in component.component_config.get("featurizers") or ():
            if alias not in aliases:
                raise UserError(
                    f"{step.where}no featurizer before {component.name} has the alias {alias}."
                    f"{spelling(str(alias), aliases)}"
                )


def _any_is(components: Sequence[Component], kind: type[Component]) -> bool:
    return any(isinstance(component, kind) for component in components)


def _check_language(step: Step, component: Component, language: str) -> None:
    code = language_code(language)
    only, never = component.supported_language_list, component.not_supported_language_list
    if (only is not None and code not in only) or code in (never or ()):
        raise UserError(
            f"{step.where}{component.name} does not support the language {language}. "
            "Choose another component, or leave `pipeline` empty for one that fits."
        )


def check_data(components: Sequence[Component], data: TrainingData) -> None:
    """Refuse data from which nothing would be learned, and warn of parts that nothing uses."""
    if not data.training_examples:
        raise UserError("The data has no examples, so there is nothing to train.")
    used = {part for component in components for part in component.uses()}
    parts: dict[DataPart, tuple[object, str, str]] = {
        "intents": (data.intents, "intents", "DIETClassifier"),
        "entities": (data.entities, "entities", "DIETClassifier or CRFEntityExtractor"),
        "roles": (data.entity_roles or data.entity_groups, "roles or groups", "DIETClassifier"),
        "regexes": (data.regex_features, "regexes", "RegexFeaturizer or RegexEntityExtractor"),
        "lookups": (data.lookup_tables, "lookup tables", "RegexFeaturizer or RegexEntityExtractor"),
        "synonyms": (data.entity_synonyms, "synonyms", "EntitySynonymMapper"),
        "responses": (data.response_keys, "retrieval intents", "ResponseSelector"),
    }
    # Keywords can be learned for a single intent; telling intents apart by their features takes two.
    classifiers = [component for component in components if "intents" in component.uses()]
    needs_two = classifiers and all(component.required_components() for component in classifiers)
    learns_more = ("entities" in used and data.entities) or ("responses" in used and data.response_keys)
    if needs_two and len(data.intents) < 2 and not learns_more:
        raise UserError("The data has fewer than two intents and no entities, so there is nothing to train.")
    filled = {part for part, (content, _, _) in parts.items() if content}
    answering = [one for one in components if isinstance(one, _ANSWERING) or "responses" in one.uses()]
    if answering and all(_stays_untrained(one, filled) for one in answering):
        names = " or ".join(one.name for one in answering)
        raise UserError(f"The data has nothing that {names} learns from, so there is nothing to train.")
    for part, (content, name, user) in parts.items():
        if content and part not in used:
            logger.warning("The data has %s, but no component learns from them; add %s.", name, user)
    _warn_of_unknown_names(components, data)
    _warn_of_rivals([one for one in components if isinstance(one, kinds.EntityExtractor)], data)


def _stays_untrained(component: Component, filled: set[DataPart]) -> bool:
    """One that names no part and needs no tokens, such as Duckling, works without training."""
    return bool(component.uses() or component.required_components()) and not component.uses() & filled


def _warn_of_unknown_names(components: Sequence[Component], data: TrainingData) -> None:
    for component in components:
        given = component.component_config
        by_comma, wanted = given.get("split_entities_by_comma"), given.get("retrieval_intent")
        named = [(name, "entity", data.entities) for name in (by_comma if isinstance(by_comma, dict) else ())]
        if isinstance(wanted, str):
            named.append((wanted, "retrieval intent", data.retrieval_intents))
        for name, kind, known in named:
            if name not in known:
                hint = spelling(name, known)
                logger.warning(
                    "%s names the %s %s, which the data lacks.%s", component.name, kind, name, hint
                )


def _warn_of_rivals(extractors: Sequence[Component], data: TrainingData) -> None:
    learners = [extractor.name for extractor in extractors if "entities" in extractor.uses()]
    advice = "Where they agree, the earlier one's entity is kept; elsewhere you get both."
    if len(learners) > 1 and data.entities:
        logger.warning("%s learn the same entities. %s", " and ".join(learners), advice)
    for extractor in extractors:
        names = data.pattern_names(extractor.uses())
        if learners and extractor.name not in learners and (shared := names & data.entities.keys()):
            logger.warning("%s and %s both find %s. %s", extractor.name, learners[0], listed(shared), advice)
